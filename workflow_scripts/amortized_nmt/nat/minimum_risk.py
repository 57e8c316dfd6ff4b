"""`nat_<variant>`: minimum risk training of the masked model.

    MRT  = mean over sentences and their K hypotheses of (risk(y_k, y) − baseline) · log p(y_k)
    loss = α · MRT + (1 − α) · MLM

No baseline depends on the hypothesis that it is subtracted from, so with any kind of sampling the
gradient of MRT is an unbiased estimate of the expected risk's. With argmax it is a heuristic.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy
import torch
from torch import Tensor, nn

from amortized_nmt.nat.hypotheses import roll_out
from amortized_nmt.nat.masked_model import MaskedLoss, MaskedTask, UpdateSize
from amortized_nmt.nat.risks import Risk, constant_risk, metric_risk, noisy_channel_risk
from amortized_nmt.search.batching import unpad
from amortized_nmt.search.refinement import ENDS, LONGEST
from amortized_nmt.settings.nat import MaskedTraining, MinimumRisk
from amortized_nmt.tokens import PAD, length_cap
from amortized_nmt.training.heads import add_head, step_with_head, weights_without_head
from amortized_nmt.training.task import Batch, Job, Row

_CRITIC = "risk_critic"
_TYPICAL_LENGTH = 32  # brings a source's length to the scale of the critic's other inputs


@dataclass(frozen=True)
class Start:
    """The pre-trained model and, for the noisy-channel risk alone, the teachers and their weights."""

    model: Path
    teachers: list[Path] = field(default_factory=list)
    gamma: float = 0
    lm_weight: float = 0


@dataclass
class RunningMean:
    """An exponential mean of earlier updates' risks; 0 before the first."""

    total: float = 0
    weight: float = 0

    @property
    def value(self) -> float:
        return self.total / self.weight if self.weight else 0

    def add(self, risk: float, decay: float) -> None:
        self.total, self.weight = decay * self.total + risk, decay * self.weight + 1


def critic_guess(model: Any, encoded: Any, real: Tensor) -> Tensor:
    """How far each source's risk is above the running mean, (sentences, 1). No gradient leaves the critic."""
    states, lengths = encoded["encoder_out"][0].detach().transpose(0, 1).float(), real.sum(1, keepdim=True)
    features = torch.cat([(states * real[..., None]).sum(dim=1) / lengths, lengths / _TYPICAL_LENGTH], dim=1)
    return getattr(model, _CRITIC)(features)


def risk_estimate(
    model: Any, sources: Tensor, references: Tensor, caps: Tensor, draws: Tensor, task: Any
) -> dict[str, Tensor]:
    """Sums over sentences: of MRT, the mean risk, its distance from the baseline, and the critic's loss."""
    settings, real = task.settings, sources != PAD
    encoded = model.encoder(sources, src_lengths=real.sum(dim=1))
    outputs, log_probabilities = roll_out(model, encoded, caps, draws, settings)
    count = log_probabilities.shape[1]
    originals, wanted = (unpad(side.repeat_interleave(count, dim=0)) for side in (sources, references))
    with torch.autocast(sources.device.type, enabled=False):
        started = time.monotonic()
        found = task.risk(originals, outputs, wanted)
        task.risk_seconds += time.monotonic() - started
        risks = settings.risk_scale * log_probabilities.new_tensor(found).view(-1, count)
        baseline = torch.zeros_like(risks)
        if settings.baseline == "others":
            baseline += (risks.sum(dim=1, keepdim=True) - risks) / (count - 1)
        elif settings.baseline != "none":
            baseline += task.running_mean.value
        if settings.baseline == "critic":
            baseline = baseline + critic_guess(model, encoded, real)
    advantages = risks - baseline
    return {
        "mrt": (advantages.detach() * log_probabilities).mean(dim=1).sum(),
        "risk": risks.mean(dim=1).sum(),
        "baseline_error": advantages.detach().abs().mean(dim=1).sum(),
        "critic": advantages.square().mean(dim=1).sum() * (settings.baseline == "critic"),
    }


class MixedLoss(MaskedLoss):
    terms = (*MaskedLoss.terms, "risk", "baseline_error")
    padding: ClassVar[Mapping[str, float]] = {}  # no graph: the risks are found on the host

    def means(self, model: Any, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        masked, terms = super().means(model, batch)
        model.eval()  # the hypotheses are those of decoding, which has no dropout
        sources = batch["net_input"]["src_tokens"]
        sums = risk_estimate(model, sources, batch["target"], batch["caps"], batch["draws"], self.task)
        model.train()
        means = {name: each / UpdateSize(*batch["update_size"]).sentences for name, each in sums.items()}
        alpha, critic = self.task.settings.alpha, means.pop("critic")
        # The critic is trained beside the loss, and is not counted in it.
        return alpha * means.pop("mrt") + (1 - alpha) * masked + (critic - critic.detach()), terms | means


class MinimumRiskTask(MaskedTask):
    """At α = 0 no hypothesis is drawn, and this is the masked model's own training."""

    settings_block = "nat.mrt.training, or the variant's own"

    def __init__(
        self, config: Any, job: Job, masked_training: MaskedTraining, settings: MinimumRisk, start: Start
    ) -> None:
        super().__init__(config, job, masked_training)
        self.settings, self.start, self.start_from = settings, start, start.model
        self.criterion = MixedLoss if settings.alpha else MaskedLoss
        self.running_mean, self.risk_seconds = RunningMean(), 0.0
        self.risk: Risk = constant_risk
        if settings.needs_teachers:
            self.risk = noisy_channel_risk(
                start.teachers, start.gamma, start.model, job.device, start.lm_weight
            )
        elif settings.alpha and settings.risk != "constant":
            self.risk = metric_risk(settings.risk, self.vocabulary, job.bleu)

    def build_model(self, config: Any, from_checkpoint: bool = False) -> nn.Module:
        model, width = super().build_model(config), self.job.architecture.width
        if self.settings.alpha and self.settings.baseline == "critic":
            add_head(model, _CRITIC, width + 1, width)
        return model

    def prepare_update(self, batches: list[Batch], update: int, model: nn.Module) -> None:
        """Random numbers are drawn here, so that dealing rows to devices changes no hypothesis."""
        super().prepare_update(batches, update, model)
        generator, settings = numpy.random.default_rng([self.job.seed, update, 1]), self.settings
        for batch in batches if settings.alpha else []:
            caps = [min(length_cap(size - 1), LONGEST) for size in batch["net_input"]["src_lengths"].tolist()]
            shape = (len(caps), settings.hypotheses, settings.rollout_passes, max(caps) + ENDS)
            batch["caps"] = torch.tensor(caps)
            batch["draws"] = 1 - torch.from_numpy(generator.random(shape, numpy.float32))

    def optimizer_step(self, optimizer: Any, model: nn.Module, update_num: int) -> None:
        ratio = self.settings.critic_learning_rate / self.settings.training.learning_rate
        step_with_head(optimizer, model, _CRITIC, ratio)

    def after_update(self, terms: Row) -> None:
        if self.settings.alpha:
            self.running_mean.add(terms["risk"], self.settings.baseline_decay)

    def review(self, row: Row) -> None:
        if self.settings.alpha:
            row["risk_seconds"] = self.risk_seconds

    def merit(self, row: Row) -> tuple[float, ...]:
        return (row["updates"],) if self.settings.selection == "last" else super().merit(row)

    def inference_weights(self, model: nn.Module) -> dict[str, Tensor]:
        return weights_without_head(model, _CRITIC)

    def method_settings(self) -> dict[str, Any]:
        lm_weight = {"lm_weight": self.start.lm_weight} if self.start.lm_weight else {}
        weights = {"gamma": self.start.gamma, **lm_weight} if self.settings.needs_teachers else {}
        return super().method_settings() | self.settings.model_dump(exclude={"training", "data"}) | weights

    def resume_state(self) -> dict[str, Any]:
        return {"running_mean": vars(self.running_mean), "risk_seconds": self.risk_seconds}

    def restore(self, state: dict[str, Any]) -> None:
        self.running_mean, self.risk_seconds = RunningMean(**state["running_mean"]), state["risk_seconds"]
