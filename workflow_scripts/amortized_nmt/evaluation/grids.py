"""Choose among the points of a student's grid on validation BLEU, or for `rl` as its `selection` says."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.selection import guarded_merit
from amortized_nmt.progress import log
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.stored.tables import read_tsv, write_tsv

GRID_COLUMNS = ["point", "seed", "settings", "updates", "valid_bleu", "valid_reward", "chosen"]
# What a model was trained with, if it was stored before these settings existed.
_UNRECORDED = DirectReward().model_dump(exclude={"training"})


def write_grid(points: list[Path], grid: Path) -> None:
    """`points` has a model folder, named after its point, for each point and seed.

    The best mean over seeds is chosen for them all, as γ is. Of equals, the first.
    """
    models = [(folder.name, read_description(folder)) for folder in points]
    runs = [(name, model.training | {"model": model.architecture}) for name, model in models]
    settings = {
        name: _UNRECORDED
        | dict(_leaves({"training": run["settings"], "model": run["model"], **run.get("method", {})}))
        for name, run in runs
    }
    keys = dict.fromkeys(chain(*settings.values()))
    varied = [key for key in keys if len({each.get(key) for each in settings.values()}) > 1]
    kept = defaultdict(list)
    for name, run in runs:
        kept[name].append(run["selected"])
    is_rl = "beam_bleu" in runs[0][1]["selected"]
    rules = {each["selection"] for each in settings.values()} if is_rl else {"bleu"}
    rule = rules.pop() if len(rules) == 1 else "guarded"
    chosen = max(kept, key=lambda name: _merit(kept[name], rule))
    if rule == "guarded" and not _merit(kept[chosen], rule)[0]:
        log.warning("warning: no point reached beam's validation BLEU, so the best BLEU is chosen")
    rows = (
        [
            *(name, run["seed"], ", ".join(f"{key} {settings[name].get(key)}" for key in varied)),
            *(run["selected"].get(column) for column in ("updates", "valid_bleu", "valid_reward")),
            int(name == chosen),
        ]
        for name, run in runs
    )
    write_tsv(grid, GRID_COLUMNS, rows)


def _merit(seeds: list[dict[str, float]], rule: str) -> tuple[float, ...]:
    columns = ("valid_bleu", "valid_reward", "beam_bleu") if rule == "guarded" else (f"valid_{rule}",)
    means = {column: fmean(row[column] for row in seeds) for column in columns}
    return guarded_merit(means) if rule == "guarded" else tuple(means.values())


def _leaves(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def chosen_point(grid: Path) -> str:
    chosen = {row["point"] for row in read_tsv(grid) if row["chosen"] == "1"}
    if len(chosen) != 1:
        raise UserError(f"{grid} should choose one of its points. Delete it, and it will be made again")
    return chosen.pop()


def copy_chosen(point: Path, model: Path) -> None:
    with publishing(model) as draft:
        shutil.copytree(point, draft, copy_function=shutil.copyfile)
