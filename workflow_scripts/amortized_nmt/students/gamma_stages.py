"""The rising γ of Q learning."""

from bisect import bisect_right
from itertools import count, takewhile
from typing import Any

from amortized_nmt.progress import log
from amortized_nmt.settings.training import QLearning


class GammaStages:
    """γ rises by a step when the TD error has stopped falling, until it is the tuned value.

    So that the tuned γ gets half of the updates, a stage also ends when it has used its part of the
    other half. The log and the curves say which of the two happened.
    """

    def __init__(self, settings: QLearning, tuned: float) -> None:
        rising = (round(settings.gamma_start + step * settings.gamma_step, 9) for step in count())
        self.settings, self.gammas = settings, [*takewhile(lambda gamma: gamma < tuned, rising), tuned]
        budget, early = settings.training.max_updates // 2, len(self.gammas) - 1
        self.deadlines = [budget * (stage + 1) // early for stage in range(early)]  # in updates
        self.stage = bisect_right(self.deadlines, 0)
        self.errors: list[float] = []  # at each validation of this stage

    @property
    def gamma(self) -> float:
        return self.gammas[self.stage]

    def is_overdue(self, updates: int) -> bool:
        return bisect_right(self.deadlines, updates) > self.stage

    def review(self, updates: int, td_error: float) -> bool:
        """Take the mean TD error since the last validation, and say whether training has converged."""
        settings, last = self.settings, len(self.gammas) - 1
        if updates > settings.frozen_updates:
            self.errors.append(td_error)
        earlier, recent = (
            self.errors[: -settings.convergence_patience],
            self.errors[-settings.convergence_patience :],
        )
        converged = bool(earlier) and min(recent) >= (1 - settings.convergence_tolerance) * min(earlier)
        overdue = bisect_right(self.deadlines, updates)
        if (stage := min(last, max(self.stage + converged, overdue))) > self.stage:
            reason = (
                "training has converged" if converged else "the stage has used its updates without converging"
            )
            log.info(f"γ rises from {self.gamma:g} to {self.gammas[stage]:g}: {reason}")
            self.stage, self.errors = stage, []
        return converged

    def resume_state(self) -> dict[str, Any]:
        return {"stage": self.stage, "errors": self.errors}

    def restore(self, state: dict[str, Any]) -> None:
        self.stage, self.errors = state["stage"], state["errors"]
