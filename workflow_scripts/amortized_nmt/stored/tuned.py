"""The γ and beam width that tuning chose."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import publishing_text, write_json


class Tuned(BaseModel):
    format_version: Literal[1, 2] = 1  # 2 has `lm_weight`
    gamma: float
    beam: int
    valid_bleu: float  # the mean over seeds
    lm_weight: float | None = None  # γ′, if the reward has a language model

    @property
    def weights(self) -> tuple[float, float]:
        return self.gamma, self.lm_weight or 0

    @property
    def stamp(self) -> str:
        return f"{self.gamma}\n" if self.lm_weight is None else f"{self.gamma} {self.lm_weight}\n"


def write_tuned(path: Path, tuned: Tuned) -> None:
    write_json(
        path, tuned.model_dump(exclude_none=True) | {"format_version": 1 + (tuned.lm_weight is not None)}
    )


def read_tuned(path: Path) -> Tuned:
    try:
        return Tuned.model_validate_json(path.read_bytes())
    except ValidationError:
        raise UserError(f"{path} is damaged or from a later release. Delete it to tune again") from None


def stamp_gamma(stamp: Path, tuned: Tuned) -> None:
    """The file's date is when γ or γ′ last changed."""
    if not stamp.exists() or stamp.read_text() != tuned.stamp:
        with publishing_text(stamp) as file:
            file.write(tuned.stamp)


def stamp_earlier_tuning(stamp: Path, tuned: Path) -> None:
    """For a file that was edited by hand, or made before there were stamps."""
    with suppress(FileNotFoundError, UserError):  # tuning will write it again
        had_stamp = stamp.exists()
        stamp_gamma(stamp, read_tuned(tuned))
        if not had_stamp:
            os.utime(stamp, ns=(tuned.stat().st_atime_ns, tuned.stat().st_mtime_ns))


def has_gamma(output: Path, stamp: Path, tuned: Tuned) -> bool:
    """Whether `output` was made since γ and γ′ took these values."""
    if not (output.exists() and stamp.exists()) or stamp.read_text() != tuned.stamp:
        return False
    finished = output / ".snakemake_timestamp"  # a folder's own date moves with any editor's temporary file
    return (finished if finished.exists() else output).stat().st_mtime_ns > stamp.stat().st_mtime_ns
