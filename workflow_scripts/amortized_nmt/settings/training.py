"""How teachers and students are trained."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import (
    BeamWidth,
    Count,
    Number,
    Positive,
    Precision,
    Probability,
    Share,
    Whole,
)


class Optimisation(Section):
    learning_rate: Positive = 5e-4
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    warmup_updates: Count = 4000
    max_updates: Count = 300_000
    validate_updates: Count | None = None
    patience: Count = 10
    batch_tokens: Count = 4096
    pass_tokens: Count = 8192
    dropout: Share = 0.3
    weight_decay: Number = 1e-4
    clip_norm: Number = 0
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @model_validator(mode="after")
    def _decay_follows_warmup(self) -> Self:
        if self.schedule == "linear" and self.warmup_updates >= self.max_updates:
            raise ValueError("a linear schedule needs warmup_updates below max_updates")
        return self

    @property
    def passes(self) -> int:
        """Forward and backward passes whose gradients add up to one update."""
        return -(-self.batch_tokens // self.pass_tokens)


class Training(Optimisation):
    """By maximum likelihood, from scratch."""

    label_smoothing: Share = 0.1


class FineTuning(Optimisation):
    """From a trained model."""

    learning_rate: Positive = 3e-5
    schedule: Literal["inverse_sqrt", "linear"] = "linear"
    warmup_updates: Count = 100
    max_updates: Count = 10_000
    batch_tokens: Count = 16_384
    pass_tokens: Count = 4096
    dropout: Share = 0
    clip_norm: Number = 1


class Distillation(Section):
    training: Training = Training()
    model: Architecture | None = None  # None is the teachers'


class FineTunedStudent(Section):
    training: FineTuning = FineTuning()
    selection: Literal["bleu", "reward"] = "bleu"


class Imitation(FineTunedStudent):
    p: Probability = 0.1


class DirectReward(FineTunedStudent):
    selection: Literal["guarded", "bleu", "reward"] = "guarded"  # type: ignore[assignment]
    options: Annotated[Count, Field(ge=2, le=64)] = 8
    deviations: Annotated[Count, Field(le=1000)] = 16
    margin: Positive = 2
    clip: Positive = 8
    length_bonus: Number = 0
    temperature: Positive = 0.5
    round_sentences: Annotated[Count, Field(le=1_000_000)] = 10_000
    synthetic_share: Probability = 0
    synthetic_kind: Literal["recombined", "sampled", "mixed"] = "recombined"
    replays: Annotated[Count, Field(le=100)] = 2
    rollout_precision: Precision = "auto"
    optimiser: Literal["adam", "soap"] = "adam"
    untried_weight: Probability = 1
    embedding_rate: Probability = 1
    average_updates: Count = 1


class TrajectoryShares(Section):
    q_sample: Probability = 0.3
    q_greedy: Probability = 0.2
    teacher_sample: Probability = 0.2
    teacher_greedy: Probability = 0.1
    teacher_beam: Probability = 0.1
    teacher_wide_beam: Probability = 0.1
    references: Probability = 0
    bsr: Probability = 0
    ensemble: Probability = 0

    @model_validator(mode="after")
    def _sum_to_one(self) -> Self:
        if not math.isclose(total := sum(share for _, share in self), 1, abs_tol=1e-6):
            terms = " + ".join(f"{kind} {share:g}" for kind, share in self if share)
            raise ValueError(f"should sum to 1, not {total:.7g}: {terms or 'all are 0'}")
        return self


class QLearning(FineTunedStudent):
    form: Literal["anchored", "dueling", "plain"] = "anchored"
    trace_decay: Probability = 0
    target_updates: Count = 20
    value_updates: Whole = 100
    value_learning_rate: Positive = 1e-3
    shares: TrajectoryShares = TrajectoryShares()
    wide_beam: BeamWidth = 50
    round_trajectories: Count = 50_000
    replays: Count = 2
    buffer_trajectories: Annotated[Count, Field(le=10_000_000)] = 500_000
    gamma_start: Number = 0.1
    gamma_step: Annotated[Number, Field(ge=0.01)] = 0.2
    convergence_tolerance: Share = 0.02
    convergence_patience: Count = 2

    @model_validator(mode="after")
    def _room_to_learn(self) -> Self:
        if self.buffer_trajectories < self.round_trajectories:
            raise ValueError("buffer_trajectories should be at least round_trajectories")
        if self.frozen_updates >= self.training.max_updates:
            raise ValueError("value_updates should be below training.max_updates, or only V is trained")
        return self

    def with_added(self, kind: str, share: float) -> Self:
        """`share` of the trajectories are now of this kind, and the rest are mixed as they were."""
        shares = {name: (1 - share) * old + share * (name == kind) for name, old in self.shares}
        return self.model_copy(update={"shares": TrajectoryShares(**shares)})

    @property
    def frozen_updates(self) -> int:
        """The first updates, which train the value head alone."""
        return 0 if self.form == "plain" else self.value_updates

    @property
    def stored_kinds(self) -> list[str]:
        """The kinds of trajectory that are made before training. The anchor is the teacher's greedy one."""
        anchor = "teacher_greedy" if self.form == "anchored" else None
        return [
            kind for kind, share in self.shares if (share or kind == anchor) and not kind.startswith("q_")
        ]


class QVariants(Section):
    added_share: Annotated[Share, Field(gt=0)] = 0.2
