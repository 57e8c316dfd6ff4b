"""The stored scores of the non-autoregressive models, and how the report groups those models."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from amortized_nmt.report.results import Results
from amortized_nmt.stored.tables import read_tsv


class Point(NamedTuple):
    mean: float
    low: float
    high: float
    standard_error: float


class Difference(NamedTuple):
    difference: float
    low: float
    high: float
    sd_seeds: float | None


@dataclass(frozen=True)
class Sweep:
    results: Results
    points: dict[tuple[str, str, int, str], Point]  # by model, split, passes and metric
    differences: dict[tuple[str, str, str, int, str], Difference]  # the same, with the control second

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(key[0] for key in self.points))

    @property
    def curve_passes(self) -> list[int]:
        return sorted({key[2] for key in self.points})

    @property
    def passes(self) -> int:
        """Those of the systems in the main table."""
        return self.results.summary["refinement"]["passes"]

    @property
    def with_risk(self) -> list[str]:
        return [name for name in self.models if self.results.methods[name].get("alpha")]

    def group(self, argmax: bool) -> list[str]:
        """Models without MRT, then the variants that select by argmax, or that sample. Failing those, all."""
        alike = [
            name for name in self.with_risk if (self.results.methods[name]["select"] == "argmax") == argmax
        ]
        return [name for name in self.models if name not in self.with_risk] + (alike or self.with_risk)

    def curve(self, model: str, split: str, metric: str) -> dict[int, Point]:
        return {passes: self.points[model, split, passes, metric] for passes in self.curve_passes}

    def best_variant(self) -> str | None:
        """On validation BLEU; of equals, the first. The constant risk is a control, and does not compete."""
        real = [name for name in self.with_risk if self.results.methods[name]["risk"] != "constant"]
        return max(real, key=lambda name: self.points[name, "valid", self.passes, "bleu"].mean, default=None)

    def controls_of(self, model: str) -> list[str]:
        return list(dict.fromkeys(key[1] for key in self.differences if key[0] == model))


def read_sweep(results: Results, passes: Path, controls: Path) -> Sweep:
    points = {
        (row["system"], row["split"], int(row["passes"]), row["metric"]): Point(
            *(float(row[name]) for name in Point._fields)
        )
        for row in read_tsv(passes)
    }
    differences = {
        (row["system"], row["control"], row["split"], int(row["passes"]), row["metric"]): Difference(
            float(row["difference"]),
            float(row["low"]),
            float(row["high"]),
            float(row["sd_seeds"]) if row.get("sd_seeds") else None,  # an earlier release has no such column
        )
        for row in read_tsv(controls)
    }
    return Sweep(results, points, differences)
