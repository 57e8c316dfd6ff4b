"""The evaluation has a file for each system, seed and split, at `seed<N>/<split>/<system>.<suffix>`."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Cell(NamedTuple):
    system: str
    seed: int
    split: str


def by_cell(paths: Iterable[Path]) -> dict[Cell, Path]:
    return {Cell(path.stem, int(path.parts[-3].removeprefix("seed")), path.parts[-2]): path for path in paths}
