"""Trajectories for Q learning: a header, then fixed-size steps. docs/results.md has the layout."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.tokens import EOS, Tokens

_HEADER = b"trajectories, 1\n"  # the number is the format's version
_BLOCK_STEPS = 2**22

STEP = numpy.dtype([("token", "<i4"), ("forward", "<f4"), ("reverse", "<f4")])
"""The two rewards are apart, so that a step serves any γ. `reverse` is 0 before the last step."""

Trajectory = numpy.ndarray
"""The steps of one translation. The last token, and no other, is EOS."""


def trajectory_of(tokens: Tokens, forward_steps: Sequence[float], reverse: float) -> Trajectory:
    steps = numpy.zeros(len(tokens) + 1, STEP)
    steps["token"], steps["forward"], steps["reverse"][-1] = [*tokens, EOS], forward_steps, reverse
    return steps


def boundaries(steps: numpy.ndarray) -> numpy.ndarray:
    """Where each trajectory starts, and where the last one ends."""
    ends = (
        start + 1 + numpy.flatnonzero(steps["token"][start : start + _BLOCK_STEPS] == EOS)
        for start in range(0, len(steps), _BLOCK_STEPS)
    )
    return numpy.concatenate([[0], *ends])


def write_trajectories(path: Path, packed_steps: Iterable[bytes | memoryview]) -> None:
    with publishing(path) as draft, draft.open("wb") as file:
        file.write(_HEADER)
        file.writelines(packed_steps)


class TrajectoryFile:
    """One trajectory for each source sentence, mapped into memory."""

    def __init__(self, path: Path) -> None:
        content = numpy.asarray(numpy.memmap(path, mode="r")) if path.stat().st_size else numpy.empty(0)
        if content[: len(_HEADER)].tobytes() != _HEADER or (len(content) - len(_HEADER)) % STEP.itemsize:
            raise UserError(
                f"{path} is damaged or from a later release. Delete it, and it will be made again"
            )
        self.steps = content[len(_HEADER) :].view(STEP)
        self._boundaries = boundaries(self.steps)

    def __len__(self) -> int:
        return len(self._boundaries) - 1

    def __getitem__(self, sentence: int) -> Trajectory:
        return self.steps[self._boundaries[sentence] : self._boundaries[sentence + 1]]
