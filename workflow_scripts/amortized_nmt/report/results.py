"""A study's stored results, as the report reads them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.stored.tables import read_tsv


class Score(NamedTuple):
    """A row of intervals.tsv. None stands for an empty cell."""

    mean: float
    low: float | None
    high: float | None
    sd_seeds: float | None
    sd_sentences: float | None


@dataclass(frozen=True)
class Results:
    summary: dict[str, Any]
    scores: dict[tuple[str, str, str], Score]  # by system, split and metric
    signatures: dict[str, str]  # by metric
    grid: list[dict[str, str]]

    @property
    def systems(self) -> list[str]:
        return self.summary["systems"]

    @property
    def splits(self) -> list[str]:
        """Test sets first: the validation set chose the checkpoints, γ and b."""
        return sorted(self.summary["sentences"], key=lambda split: split == "valid")

    @property
    def methods(self) -> dict[str, dict[str, Any]]:
        """Each model's settings besides those of its training. All seeds share them."""
        return {model["name"]: model["method"] for model in self.summary["models"]}

    @property
    def data_name(self) -> str:
        synthetic = ", synthetic data" if self.summary["synthetic"] else ""
        return f"{self.summary['study']} ({self.summary['source']} → {self.summary['target']}{synthetic})"


def read_summary(path: Path) -> dict[str, Any]:
    try:
        summary = read_json(path)
        version = summary["format_version"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged or incomplete") from None
    if version != 1:
        raise UserError(
            f"{path} has format {version}, and this release reads format 1: upgrade amortized-nmt"
        )
    return summary


def read_results(intervals: Path, grid: Path, summary: Path) -> Results:
    rows = read_tsv(intervals)
    return Results(
        read_summary(summary),
        {(row["system"], row["split"], row["metric"]): _score(row) for row in rows},
        {row["metric"]: row["signature"] for row in rows if row["signature"]},
        read_tsv(grid),
    )


def _score(row: dict[str, str]) -> Score:
    return Score(float(row["mean"]), *(float(row[name]) if row[name] else None for name in Score._fields[1:]))
