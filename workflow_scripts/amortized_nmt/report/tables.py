"""The tables that every study has."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from amortized_nmt.report.results import Results, Score
from amortized_nmt.report.table import Table, intervals_note
from amortized_nmt.systems import REFERENCE, SYSTEMS

_DROPPED_BECAUSE = {
    "empty": "a side is empty",
    "in_test": "a side is in a test set",
    "in_valid": "a side is in the validation set",
    "duplicate": "the pair came before",
    "too_long": "a side is too long",
    "length_ratio": "the lengths are too unequal",
}


def build_tables(results: Results) -> dict[str, Table]:
    return {
        "main": _main(results),
        "bleu": _bleu(results),
        "rewards": _rewards(results),
        "tuning": _tuning(results),
        "grids": _grids(results),
        "students": _students(results),
        "timings": _timings(results),
        "models": _models(results),
        "costs": _costs(results),
        "cleaning": _cleaning(results),
    }


def _cell(score: Score | None, spec: str, deviation: str | None = None, interval: bool = True) -> str:
    """`mean (deviation) [low, high]`, each part where there is one."""
    if score is None:
        return ""
    parts = [f"{score.mean:z{spec}}"]
    if deviation and (spread := getattr(score, deviation)) is not None:
        parts.append(f"({spread:{spec}})")
    if interval and score.low is not None and score.low != score.high:
        parts.append(f"[{score.low:z{spec}}, {score.high:z{spec}}]")
    return " ".join(parts)


def _by_split(
    results: Results, systems: list[str], cells: Callable[[str, str], list[str]]
) -> list[list[str]]:
    return [[split, system, *cells(system, split)] for split in results.splits for system in systems]


def _reward_note(results: Results) -> str:
    return (
        f"Reward is forward + γ · reverse at γ = {results.summary['tuned']['gamma']:g}, in nats a sentence."
    )


def _main(results: Results) -> Table:
    columns = [
        ("BLEU", "bleu", ".2f", True),
        ("chrF", "chrf", ".2f", False),
        ("reward", "reward", ".2f", False),
        ("gap closed", "gap_closed", ".0%", True),
        ("sentences/s", "sentences_per_second", ",.1f", False),
    ]
    columns = [each for each in columns if (results.systems[0], "test", each[1]) in results.scores]
    rows = [
        [
            system,
            *(_cell(results.scores[system, "test", name], spec, None, ci) for _, name, spec, ci in columns),
        ]
        for system in results.systems
    ]
    has_gap = any(name == "gap_closed" for _, name, *_ in columns)
    notes = [
        intervals_note(results),
        _reward_note(results),
        *([f"bsr has a beam of {results.summary['tuned']['beam']}."] * ("bsr" in results.systems)),
        "Gap closed is a system's gain in reward over greedy, as a share of bsr's."
        if has_gap
        else "Gap closed is left out: it needs greedy and bsr, with bsr's reward the higher in every seed.",
    ]
    if refinement := results.summary.get("refinement"):
        notes.append(
            f"A nat system has a length beam of {refinement['length_beam']}, and "
            f"{refinement['passes']} passes unless its name ends in their number."
        )
    shares = results.methods.get("q", {}).get("shares", {})
    if added := [kind for kind in ("references", "bsr", "ensemble") if shares.get(kind)]:
        notes.append(f"Unlike the paper's, this q also learns from the trajectories of {', '.join(added)}.")
    if (
        len({(each["device"], each["threads"], each.get("kernels")) for each in results.summary["timings"]})
        > 1
    ):
        notes.append("These speeds are from different devices, threads or builds: use --forcerun speed.")
    title = f"{results.data_name}: {results.summary['sentences']['test']:,} test sentences"
    return Table(title, " ".join(notes), ["system", *(column[0] for column in columns)], rows)


def _bleu(results: Results) -> Table:
    def cells(system: str, split: str) -> list[str]:
        return [
            _cell(results.scores[system, split, metric], ".2f", "sd_seeds") for metric in ("bleu", "chrf")
        ]

    notes = [
        intervals_note(results),
        *(["Round brackets hold the standard deviation over seeds."] * (len(results.summary["seeds"]) > 1)),
        f"BLEU: {results.signatures['bleu']}. chrF: {results.signatures['chrf']}.",
        *_overlap_notes(results),
    ]
    rows = _by_split(results, results.systems, cells)
    return Table(
        f"BLEU and chrF on {results.data_name}", " ".join(notes), ["set", "system", "BLEU", "chrF"], rows, 2
    )


def _rewards(results: Results) -> Table:
    def cells(system: str, split: str) -> list[str]:
        metrics = ("forward_reward", "reverse_reward", "reward")
        return [_cell(results.scores[system, split, metric], ".2f", "sd_sentences") for metric in metrics]

    note = (
        f"Mean (standard deviation over sentences). {_reward_note(results)} {intervals_note(results)} "
        "A line whose source is empty is not counted."
    )
    header = ["set", "system", "forward, log p(y given x)", "reverse, log p(x given y)", "reward"]
    rows = _by_split(results, [*results.systems, REFERENCE], cells)
    return Table(f"Rewards on {results.data_name}", note, header, rows, 2)


def _tuning(results: Results) -> Table:
    by_point = defaultdict(list)
    for row in results.grid:
        by_point[int(row["beam"]), float(row["gamma"])].append(float(row["bleu"]))
    beams, gammas = (sorted(set(axis)) for axis in zip(*by_point, strict=True))
    tuned = results.summary["tuned"]
    note = f"Mean over seeds. The best is γ = {tuned['gamma']:g} with b = {tuned['beam']}."
    rows = [[str(beam), *(f"{fmean(by_point[beam, gamma]):.2f}" for gamma in gammas)] for beam in beams]
    header = ["b", *(f"γ = {gamma:g}" for gamma in gammas)]
    return Table(f"Validation BLEU of bsr on {results.data_name}", note, header, rows)


def _grids(results: Results) -> Table:
    by_point = defaultdict(list)
    for student, grid in results.summary["grids"].items():
        for run in grid:
            by_point[student, run["settings"], "yes" if run["chosen"] == "1" else ""].append(run)

    def mean(runs: list[dict[str, str]], column: str) -> str:
        return f"{fmean(float(run[column]) for run in runs):.2f}" if runs[0][column] else ""

    rows = [
        [*point, mean(runs, "valid_bleu"), mean(runs, "valid_reward")] for point, runs in by_point.items()
    ]
    note = "Means over seeds, of each run's kept checkpoint. The best validation BLEU becomes the student."
    header = ["student", "settings", "chosen", "validation BLEU", "validation reward"]
    return Table(f"Grids of {results.data_name}", note if rows else "No student has a grid.", header, rows, 3)


def _students(results: Results) -> Table:
    rows = []
    for name, method in results.methods.items():
        if name not in SYSTEMS:
            continue  # the non-autoregressive models have a table of their own
        for key, value in method.items():
            if isinstance(value, dict):
                rows += [[name, f"{key}.{part}", str(each)] for part, each in value.items()]
            else:
                rows.append([name, key, str(value)])
    note = "The chosen point's. Each model's model.json also has its learning rate, batch size and dropout."
    title = f"Settings of the tuned students of {results.data_name}"
    return Table(title, note if rows else "No student is tuned.", ["student", "setting", "value"], rows, 2)


def _timings(results: Results) -> Table:
    counts = {"seed": "seed", "threads": "threads", "beam": "beam", "batch_tokens": "batch tokens"}
    timings = results.summary["timings"]
    rows = [
        [
            timing["system"],
            f"{timing['device']}, {timing['precision']}",
            *(f"{timing[name]:,}" for name in counts),
            f"{timing['sentences_per_second']:,.1f}",
        ]
        for timing in timings
    ]
    note = (
        f"Raw text to raw text on the first {timings[0]['sentences']:,} test sentences, "
        "without loading the models, each system at its best power-of-two batch size."
    )
    header = ["system", "timed on", *counts.values(), "sentences/s"]
    return Table(f"Speed on {results.data_name}", note, header, rows, 2)


def _models(results: Results) -> Table:
    header = ["model", "trained on", "seed", "parameters", "kept update", "its validation BLEU", "minutes"]
    rows = [
        [
            model["name"],
            f"{model['device']}, {model['precision']}",
            str(model["seed"]),
            f"{model['parameters']:,}",
            f"{model['selected']['updates']:,}",
            f"{model['selected']['valid_bleu']:.2f}",
            f"{model['seconds'] / 60:.1f}",
        ]
        for model in results.summary["models"]
    ]
    note = (
        "Validation has a beam of one, and is into each model's own target language. "
        "Minutes are the chosen run's alone."
    )
    return Table(f"Models of {results.data_name}", note, header, rows, 2)


def _costs(results: Results) -> Table:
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
        "Hours are those for which a job held its GPUs and cores. Memory is one process's, without the GPU's."
    )
    header = ["stage", *(title for title, _ in columns.values())]
    return Table(f"Cost of {results.data_name}", note if rows else "No cost was recorded.", header, rows)


def _overlap_notes(results: Results) -> list[str]:
    return [
        f"{pairs:,} pairs of the set {split} have a side in the training data, so its scores may be inflated."
        for split, pairs in results.summary.get("overlaps", {}).items()
        if pairs
    ]


def _cleaning(results: Results) -> Table:
    counts = results.summary["cleaning"]
    rows = [
        ("read", counts["read"]),
        *((f"dropped: {_DROPPED_BECAUSE[reason]}", count) for reason, count in counts["dropped"].items()),
        ("kept", counts["kept"]),
    ]
    note = (
        "A pair is counted under the first reason that applies. Validation and test sets are never filtered."
    )
    if counts["held_out_kept"]:
        note += (
            f" {counts['held_out_kept']:,} pairs share a side with a validation or test set "
            "and were not removed for it, so scores may be inflated."
        )
    cells = [[name, f"{count:,}"] for name, count in rows]
    return Table(
        f"Training pairs of {results.data_name}",
        " ".join([note, *_overlap_notes(results)]),
        ["pairs", "count"],
        cells,
    )
