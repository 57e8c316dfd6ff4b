"""A study's stored results, as the report reads them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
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


class Comparison(NamedTuple):
    """A row of comparisons.tsv: a system's score minus a baseline's."""

    difference: float
    low: float
    high: float
    p_value: float


class Bucket(NamedTuple):
    """A row of lengths.tsv."""

    shortest: float
    longest: float | None
    sentences: float
    mean_length: float | None
    token_rep: float | None

    @property
    def span(self) -> str:
        if self.longest is None:
            return f"{self.shortest:g}+"
        return f"{self.shortest:g}" + f"–{self.longest:g}" * (self.longest != self.shortest)


@dataclass(frozen=True)
class Results:
    """None stands for a file that the study does not have."""

    summary: dict[str, Any]
    scores: dict[tuple[str, str, str], Score]  # by system, split and metric
    signatures: dict[str, str]  # by metric
    grid: list[dict[str, str]]
    comparisons: dict[tuple[str, str, str, str], Comparison] | None = None  # as scores, the baseline second
    similarity: dict[tuple[str, frozenset[str]], float] | None = None  # by split and pair of systems
    lengths: dict[str, dict[str, list[Bucket]]] | None = None  # by split and system
    sentences: dict[str, Any] | None = None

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
    def is_synthetic(self) -> bool:
        """An earlier release's summary denies it if all of that corpus's settings were the defaults."""
        return self.summary["synthetic"] or "synthetic" in self.summary.get("settings", {}).get("corpus", {})

    @property
    def data_name(self) -> str:
        synthetic = ", synthetic data" if self.is_synthetic else ""
        return f"{self.summary['study']} ({self.summary['source']} → {self.summary['target']}{synthetic})"

    @property
    def tuning_scores(self) -> dict[tuple[int, float, float], float]:
        """Validation BLEU by b, γ and γ′, as a mean over seeds."""
        by_point = defaultdict(list)
        for row in self.grid:
            point = int(row["beam"]), float(row["gamma"]), float(row.get("lm_weight") or 0)
            by_point[point].append(float(row["bleu"]))
        return {point: fmean(scores) for point, scores in by_point.items()}

    @property
    def tuning_surface(self) -> dict[tuple[int, float], float]:
        """Those by b and γ at the tuned γ′."""
        lm_weight = self.summary["tuned"].get("lm_weight") or 0
        return {point[:2]: score for point, score in self.tuning_scores.items() if point[2] == lm_weight}

    @property
    def tuning_axes(self) -> tuple[list[int], list[float]]:
        points = self.tuning_surface
        return sorted({beam for beam, _ in points}), sorted({gamma for _, gamma in points})

    def has(self, metric: str) -> bool:
        return any(key[2] == metric for key in self.scores)

    def speed_of(self, system: str) -> float | None:
        score = self.scores.get((system, "test", "sentences_per_second"))
        return score.mean if score else None

    def timings_of(self, system: str) -> list[dict[str, Any]]:
        return [timing for timing in self.summary["timings"] if timing["system"] == system]


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        content = read_json(path)
        version = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged or incomplete") from None
    if version != 1:
        raise UserError(
            f"{path} has format {version}, and this release reads format 1: upgrade amortized-nmt"
        )
    return content


def read_results(files: dict[str, Path]) -> Results:
    """`files` is by name."""

    def optional(name: str, read: Callable[[Path], Any]) -> Any:
        return read(files[name]) if name in files else None

    rows = read_tsv(files["intervals.tsv"])
    return Results(
        read_versioned(files["summary.json"]),
        {(row["system"], row["split"], row["metric"]): Score(*_numbers(row, Score._fields)) for row in rows},
        {row["metric"]: row["signature"] for row in rows if row["signature"]},
        read_tsv(files["tuning.tsv"]),
        optional("comparisons.tsv", _read_comparisons),
        optional("similarity.tsv", _read_similarity),
        optional("lengths.tsv", _read_lengths),
        optional("sentences.json", read_versioned),
    )


def _numbers(row: dict[str, str], columns: tuple[str, ...]) -> list[Any]:
    return [float(row[column]) if row[column] else None for column in columns]


def _read_comparisons(path: Path) -> dict[tuple[str, str, str, str], Comparison]:
    return {
        (row["system"], row["baseline"], row["split"], row["metric"]): Comparison(
            *_numbers(row, Comparison._fields)
        )
        for row in read_tsv(path)
    }


def _read_similarity(path: Path) -> dict[tuple[str, frozenset[str]], float]:
    return {
        (row["split"], frozenset([row["system"], row["other"]])): float(row["bleu"]) for row in read_tsv(path)
    }


def _read_lengths(path: Path) -> dict[str, dict[str, list[Bucket]]]:
    lengths: dict[str, dict[str, list[Bucket]]] = {}
    for row in sorted(read_tsv(path), key=lambda row: int(row["bucket"])):
        buckets = lengths.setdefault(row["split"], {}).setdefault(row["system"], [])
        buckets.append(Bucket(*_numbers(row, Bucket._fields)))
    return lengths
