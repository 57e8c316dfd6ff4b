"""What the students share: a trained starting point, frozen teachers, and rewards on validation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import torch
from torch import nn

from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.models import Model
from amortized_nmt.settings.training import FineTunedStudent
from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.tokens import Tokens
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.task import Job, Row, Task


@dataclass(frozen=True)
class Lesson:
    """What a student learns from."""

    start: Path
    teachers: list[Path]
    gamma: float
    trajectories: dict[str, Path] = field(default_factory=dict)  # by kind


class FineTuningTask(Task):
    criterion: ClassVar[type[SummedCriterion]]

    def __init__(self, config: Any, job: Job, settings: FineTunedStudent, lesson: Lesson) -> None:
        config.left_pad_source = False  # as the teachers' networks read their sources
        super().__init__(config, job)
        self.settings, self.lesson = settings, lesson
        self.forward = Model(lesson.teachers[0], job.device)
        self.reverse = self.forward.open_reverse(lesson.teachers[1])
        self.forward.require_same_vocabulary(Model(lesson.start, "cpu"))

    def build_model(self, config: Any, from_checkpoint: bool = False) -> nn.Module:
        model = super().build_model(config)
        model.load_state_dict(read_weights(self.lesson.start))
        return model

    def build_criterion(self, config: Any) -> SummedCriterion:
        return self.criterion(self)

    def loss_terms(self, logged: Mapping[str, Any]) -> Row:
        return self.criterion.curve_terms(logged)

    def validate(self, model: nn.Module) -> Row:
        network = self.network_of(model)
        outputs = self.validator.translate(network)
        pairs = [pair for pair in zip(self.validator.sources, outputs, strict=True) if pair[0]]
        with torch.no_grad():
            rewards = self.score_outputs(model, [pair[0] for pair in pairs], [pair[1] for pair in pairs])
        return self.validator.scores(network, outputs) | rewards

    def score_outputs(self, model: nn.Module, sources: list[Tokens], outputs: list[Tokens]) -> Row:
        """Means over the validation sentences, with `valid_reward` at the tuned γ."""
        there, back = map(
            fmean, zip(*both_rewards(self.forward, self.reverse, sources, outputs), strict=True)
        )
        return {
            "valid_forward_reward": there,
            "valid_reverse_reward": back,
            "valid_reward": there + self.lesson.gamma * back,
        }

    def merit(self, row: Row) -> tuple[float, ...]:
        measures = row["valid_bleu"], row["valid_reward"]
        return measures if self.settings.selection == "bleu" else measures[::-1]

    def method_settings(self) -> dict[str, Any]:
        return {"gamma": self.lesson.gamma, **self.settings.model_dump(exclude={"training"})}
