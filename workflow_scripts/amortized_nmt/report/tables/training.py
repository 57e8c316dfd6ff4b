"""How the models were tuned and trained, and what that cost."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from amortized_nmt.report.notes import joined, polishing_note, signatures_note, tuning_note
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import Table


def tuning(results: Results) -> Table:
    surface, (beams, gammas) = results.tuning_surface, results.tuning_axes
    rows = [[str(beam), *(f"{surface[beam, gamma]:.2f}" for gamma in gammas)] for beam in beams]
    header = ["b", *(f"γ = {gamma:g}" for gamma in gammas)]
    note = joined(tuning_note(results), signatures_note(results, ["bleu"]))
    return Table(f"Validation BLEU of bsr on {results.data_name}", note, header, rows)


def grids(results: Results) -> Table:
    by_point = defaultdict(list)
    for student, grid in results.summary["grids"].items():
        for run in grid:
            by_point[student, run["point"]].append(run)

    def mean(runs: list[dict[str, str]], column: str) -> str:
        return f"{_mean_of(runs, column):.2f}" if runs[0][column] else ""

    rows = []
    for (student, point), runs in by_point.items():
        label, chosen = runs[0]["settings"] or point, "yes" * (runs[0]["chosen"] == "1")
        rows.append([student, label, chosen, mean(runs, "valid_bleu"), mean(runs, "valid_reward")])
    note = "Means over seeds, of each run's kept checkpoint. The best validation BLEU becomes the student."
    if points := [runs for (student, _), runs in by_point.items() if student == "rl"]:
        note = joined(note, _rl_choice_note(results, points))
    header = ["student", "settings", "chosen", "validation BLEU", "validation reward"]
    return Table(f"Grids of {results.data_name}", note if rows else "No student has a grid.", header, rows, 3)


def _mean_of(runs: list[dict[str, str]], column: str) -> float:
    return fmean(float(run[column]) for run in runs)


def _rl_choice_note(results: Results, points: list[list[dict[str, str]]]) -> str:
    """A point has a run for each seed."""
    # The guard chose even so if the points differ in their selection, or an earlier release made the grid.
    if (rule := results.methods["rl"]["selection"]) != "guarded":
        best = max(points, key=lambda runs: _mean_of(runs, f"valid_{rule}"))
        if best[0]["chosen"] == "1":
            return "For rl, the best reward does." * (rule == "reward")
    runs = [model for model in results.summary["models"] if model["name"] == "rl"]
    return (
        "For rl, the best reward does, among the points with at least beam's BLEU of "
        f"{fmean(run['selected']['beam_bleu'] for run in runs):.2f}, if there are any."
    )


def students(results: Results) -> Table:
    rows = []
    for name, method in results.methods.items():
        if name.startswith("nat") or name in ("forward", "reverse"):
            continue  # the non-autoregressive models have a table of their own
        for key, value in method.items():
            if isinstance(value, dict):
                rows += [[name, f"{key}.{part}", str(each)] for part, each in value.items()]
            else:
                rows.append([name, key, str(value)])
    note = "The chosen point's. Each model's model.json also has its learning rate, batch size and dropout."
    title = f"Settings of the tuned students of {results.data_name}"
    return Table(title, note if rows else "No student is tuned.", ["student", "setting", "value"], rows, 2)


def models(results: Results) -> Table:
    header = ["model", "trained on", "seed", "parameters", "kept update", "its validation BLEU", "minutes"]
    rows = [
        [
            model["name"],
            "imported" if model.get("imported") else f"{model['device']}, {model['precision']}",
            str(model["seed"]),
            f"{model['parameters']:,}",
            _entry(model.get("selected", {}), "updates", ","),
            _entry(model.get("selected", {}), "valid_bleu", ".2f"),
            "" if model.get("imported") else f"{model['seconds'] / 60:.1f}",
        ]
        for model in results.summary["models"]
    ]
    note = joined(
        "Validation has a beam of one, and is into each model's own target language.",
        "Minutes are the chosen run's alone.",
        polishing_note(results),
    )
    return Table(f"Models of {results.data_name}", note, header, rows, 2)


def settings(results: Results) -> Table:
    shape = ["width", "heads", "feed_forward", "encoder_layers", "decoder_layers"]
    training = {"learning_rate": "g", "dropout": "g", "batch_tokens": ","}
    rows, note = [], "Read from the models of this run. A student with a grid has its chosen point's."
    for name, model in {model["name"]: model for model in results.summary["models"]}.items():
        architecture = model["architecture"] | ({"encoder_layers": 0} if name == "lm" else {})
        if inner := architecture.get("encoder_feed_forward"):
            note += f" The encoder of {name} has a feed forward of {inner:,}."
        rows.append(
            [
                name,
                *(_entry(architecture, key, ",") for key in shape),
                f"{model['parameters']:,}",
                *(_entry(model.get("settings", {}), key, spec) for key, spec in training.items()),
            ]
        )
    if any(model.get("imported") for model in results.summary["models"]):
        note += " How an imported model was trained is not on record."
    header = [key.replace("_", " ") for key in ("model", *shape, "parameters", *training)]
    note = joined(note, polishing_note(results))
    return Table(f"Sizes and training settings of {results.data_name}", note, header, rows)


def _entry(record: dict[str, Any], key: str, spec: str) -> str:
    return "" if record.get(key) is None else format(record[key], spec)


def costs(results: Results) -> Table:
    columns = {
        "attempts": ("attempts", ","),
        "unfinished": ("unfinished", ","),
        "gpu_hours": ("GPU-hours", ",.3f"),
        "core_hours": ("core-hours", ",.3f"),
        "longest_minutes": ("longest, minutes", ",.1f"),
        "peak_mb": ("most memory, MiB", ",.0f"),
    }
    rows = [
        [stage["stage"], *(f"{stage[key]:{spec}}" for key, (_, spec) in columns.items())]
        for stage in results.summary.get("costs", [])
    ]
    note = (
        "Every recorded attempt in this study's folder, with failed ones and those since replaced. "
        "Hours are those for which a job held its GPUs and cores. Jobs that shared a GPU divide its time. "
        "Memory is one process's, without the GPU's."
    )
    header = ["stage", *(title for title, _ in columns.values())]
    return Table(f"Cost of {results.data_name}", note if rows else "No cost was recorded.", header, rows)
