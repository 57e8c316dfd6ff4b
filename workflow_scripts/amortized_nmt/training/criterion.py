"""The base of the criteria that we add to fairseq."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch import Tensor

from amortized_nmt.tokens import PAD


class SummedCriterion(FairseqCriterion):
    """A loss that is a sum over target tokens, with named terms that become columns of the curves.

    A subclass gives `forward`, or `padding` and `padded_loss`, which a GPU runs as a CUDA graph.
    If it gives both, `forward` is the processor's.
    """

    terms: ClassVar[tuple[str, ...]]
    padding: ClassVar[Mapping[str, float]] = {}  # what fills each of `tensors` up to its bucket's shape

    def is_padded(self) -> bool:
        """Whether a GPU runs `padded_loss` on buckets, and not `forward`."""
        return bool(self.padding)

    def tensors(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """Each is a number, (rows,) or (rows, length, ...). The tokens of `target` are those counted."""
        return {name: batch[name] for name in self.padding}

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """The summed loss and terms, to which padding adds nothing, even where it fills a row.

        It must not read a tensor's values on the host, nor a Python value that changes between updates.
        """
        raise NotImplementedError

    def forward(self, model: Any, batch: dict[str, Any]) -> Any:
        tensors = self.tensors(batch)
        loss, terms = self.padded_loss(model, tensors)
        return self.outcome(loss, tensors["target"], **terms)

    def outcome(self, loss: Tensor, targets: Tensor, **terms: Tensor) -> tuple[Tensor, Any, dict[str, Any]]:
        tokens: Any = (targets != PAD).sum()
        logged: dict[str, Any] = {name: term.detach() for name, term in {"loss": loss, **terms}.items()}
        if loss.is_cpu:  # a GPU's numbers are read together, after the update
            tokens, logged = int(tokens), {name: float(term) for name, term in logged.items()}
        return loss, tokens, logged | {"ntokens": tokens, "nsentences": len(targets)}

    @classmethod
    def reduce_metrics(cls, logged: Sequence[Mapping[str, float]]) -> None:
        tokens = sum(each["ntokens"] for each in logged)
        for name in ("loss", *cls.terms):
            metrics.log_scalar(name, float(sum(each[name] for each in logged) / tokens), float(tokens))

    @classmethod
    def curve_terms(cls, logged: Mapping[str, float]) -> dict[str, float]:
        return {"train_loss": logged["loss"], **{name: logged[name] for name in cls.terms}}

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
