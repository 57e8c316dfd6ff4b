"""The base of the criteria that we add to fairseq."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch import Tensor

from amortized_nmt.tokens import PAD


class SummedCriterion(FairseqCriterion):
    """A loss that is a sum over target tokens, with named terms that become columns of the curves."""

    terms: ClassVar[tuple[str, ...]]

    def outcome(self, loss: Tensor, targets: Tensor, **terms: Tensor) -> tuple[Tensor, int, dict[str, float]]:
        tokens = int((targets != PAD).sum())
        logged = {name: float(term.detach()) for name, term in {"loss": loss, **terms}.items()}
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
