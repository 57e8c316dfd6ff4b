"""Train a teacher further, so that it predicts the same under two draws of noise.

Each pair is read twice, with its own dropout and its own split of the source's subwords. With p and p′ the
two predictions of a token y, and α the consistency, the loss of each reading is

    −log p(y) + α · KL(p′ ‖ p), where p′ gets no gradient.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from amortized_nmt.models import Model
from amortized_nmt.progress import log
from amortized_nmt.search.scoring import shifted
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.teachers import Polish
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.tokens import PAD, length_cap
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.launch import job_from, launch
from amortized_nmt.training.output_loss import output_loss
from amortized_nmt.training.real_tokens import rows_of, state_rows
from amortized_nmt.training.soap import Soap
from amortized_nmt.training.subword_splits import SubwordSplitter
from amortized_nmt.training.task import Job, Row, Task

_READINGS = ("sources", "other_sources")
_BLEU_NOISE = 1  # between checkpoints, on a thousand sentences


class ConsistentLikelihood(SummedCriterion):
    """The logged loss is the first term alone, as a mean of the two readings."""

    terms = ()
    padding: ClassVar[Mapping[str, float]] = dict.fromkeys([*_READINGS, "target"], PAD)

    def tensors(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        sources, share = batch["net_input"]["src_tokens"].cpu(), self.task.settings.split_share
        readings = {name: self.task.splitter.split(sources, share) for name in _READINGS}
        return {name: each.to(batch["target"].device) for name, each in readings.items()} | {
            "target": batch["target"]
        }

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        target = tensors["target"]
        readings = [state_rows(model, tensors[name], shifted(target), packed=True) for name in _READINGS]
        states = torch.stack(readings, dim=1).flatten(0, 1)  # a token's two rows are neighbours
        tokens = rows_of(target, target != PAD)[:, None].expand(-1, 2).flatten()
        weight, consistency = model.decoder.output_projection.weight, self.task.settings.consistency
        return output_loss(states, weight, tokens, 0, tokens != PAD, consistency)[0] / 2, {}


class PolishTask(Task):
    settings_block = "polish.training"
    criterion = ConsistentLikelihood
    logged_scores: ClassVar = {"valid_loss": "loss", "valid_bleu": "BLEU"}

    def __init__(self, config: Any, job: Job, settings: Polish, start: Path) -> None:
        config.left_pad_source = False
        super().__init__(config, job)
        self.settings, self.start_from = settings, start
        source = self.vocabularies[0]
        self.splitter = SubwordSplitter(source.pieces, source.inner_mark, length_cap(job.max_length))

    def build_optimizer(self, model: nn.Module, **settings: Any) -> torch.optim.Optimizer:
        return Soap(list(model.parameters()), **settings)

    def merit(self, row: Row) -> tuple[float, ...]:
        """A teacher is there for its probabilities, and BLEU's noise would choose among near equals."""
        return (-row["valid_loss"],)

    def conclude(self, kept: Row) -> None:
        assert self.start_from
        network = Model(self.start_from, self.job.device).network
        before = self.validator.scores(network, self.validator.translate(network))
        change = (
            f"validation loss went from {before['valid_loss']:.3f} to {kept['valid_loss']:.3f}, "
            f"and BLEU from {before['valid_bleu']:.2f} to {kept['valid_bleu']:.2f}"
        )
        # To drop label smoothing lowers the loss even of a model that has been harmed.
        if (
            kept["valid_loss"] > before["valid_loss"]
            or kept["valid_bleu"] < before["valid_bleu"] - _BLEU_NOISE
        ):
            log.warning(f"warning: {change}. Lower polish.training.learning_rate, or leave `polish` out")
        else:
            log.info(change)

    def method_settings(self) -> dict[str, Any]:
        assert self.start_from
        before = read_description(self.start_from).training
        origin = "imported" if before.get("imported") else before["settings"]
        return self.settings.model_dump(exclude={"training"}) | {"before_polishing": origin}


def polish(
    settings: Polish,
    start: Path,
    data: Path,
    valid: list[Path],
    bleu: BleuForLanguage,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
) -> None:
    job = job_from(
        start, settings.training, data, valid, bleu, seed, state, model, device, checkpoint_minutes, devices
    )
    launch(job, partial(PolishTask, settings=settings, start=start), settings.as_param(), [start])
