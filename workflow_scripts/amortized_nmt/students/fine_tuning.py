"""What the students share: a trained starting point, frozen teachers, and rewards on validation."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import nn

from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.language_term import LanguageTerm, language_term
from amortized_nmt.model_text import ModelText
from amortized_nmt.models import Model
from amortized_nmt.settings.training import FineTunedStudent
from amortized_nmt.tokens import Tokens
from amortized_nmt.training.task import Job, Row, Task

ROLLOUT_CHUNK = 4096  # sentences


@dataclass(frozen=True)
class Lesson:
    """What a student learns from."""

    start: Path
    teachers: list[Path]
    gamma: float
    trajectories: dict[str, Path] = field(default_factory=dict)  # by kind
    lm_weight: float = 0  # of a third teacher, the language model
    monolingual: list[Path] = field(default_factory=list)  # further sources, in fairseq's binary format
    baseline_beam: int = 5


class FineTuningTask(Task):
    def __init__(self, config: Any, job: Job, settings: FineTunedStudent, lesson: Lesson) -> None:
        config.left_pad_source = False  # as the teachers' networks read their sources
        super().__init__(config, job)
        self.settings, self.lesson, self.start_from = settings, lesson, lesson.start
        self.forward, self.reverse, self.language = self.open_teachers("fp32")
        self.forward.require_same_vocabulary(ModelText(lesson.start))

    def open_teachers(self, precision: str) -> tuple[Model, Model, LanguageTerm | None]:
        folders = self.lesson.teachers
        forward = Model(folders[0], self.job.device, precision)
        return (
            forward,
            forward.open_reverse(folders[1]),
            language_term(folders, forward, self.lesson.lm_weight),
        )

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
        fluency = fmean(self.language.scores(outputs)) if self.language else 0
        return {
            "valid_forward_reward": there,
            "valid_reverse_reward": back,
            **({"valid_lm_reward": fluency} if self.language else {}),
            "valid_reward": there + self.lesson.gamma * back + self.lesson.lm_weight * fluency,
        }

    def merit(self, row: Row) -> tuple[float, ...]:
        measures = row["valid_bleu"], row["valid_reward"]
        return measures if self.settings.selection == "bleu" else measures[::-1]

    def method_settings(self) -> dict[str, Any]:
        lm_weight = {"lm_weight": self.lesson.lm_weight} if self.language else {}
        return {"gamma": self.lesson.gamma, **lm_weight, **self.settings.model_dump(exclude={"training"})}
