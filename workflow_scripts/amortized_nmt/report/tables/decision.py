"""Which model to ship: quality, speed, and when a student has paid for itself."""

import math

from amortized_nmt.report import notes
from amortized_nmt.report.cells import METRIC_NAMES, score_cell
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import Table
from amortized_nmt.settings.evaluation import LEARNED_METRICS
from amortized_nmt.systems import Q_VARIANTS

_MAIN_COLUMNS = {  # heading, format, and whether the interval is shown
    "bleu": ("BLEU", ".2f", True),
    "chrf": ("chrF", ".2f", False),
    "reward": ("reward", ".2f", False),
    "gap_closed": ("gap closed", ".0%", True),
    "sentences_per_second": ("sentences/s", ",.1f", False),
}
_LEARNED_COLUMNS = {metric: (METRIC_NAMES[metric], ".2f", False) for metric in LEARNED_METRICS}
_NOT_STUDENTS = ("greedy", "beam", "bsr", "greedy_int8", "greedy_fp32")


def main(results: Results) -> Table:
    def scored(columns: dict[str, tuple[str, str, bool]]) -> dict[str, list[str]]:
        return {
            heading: [
                score_cell(results.scores.get((system, "test", metric)), None, interval, spec)
                for system in results.systems
            ]
            for metric, (heading, spec, interval) in columns.items()
        }

    columns = {
        "system": results.systems,
        **scored(_MAIN_COLUMNS),
        "precision": [_timed_with(results, system, "precision") for system in results.systems],
        "batch tokens": [_timed_with(results, system, "batch_tokens") for system in results.systems],
        **scored(_LEARNED_COLUMNS),
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    title = f"{results.data_name}: {results.summary['sentences']['test']:,} test sentences"
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(title, _main_note(results, "gap closed" in columns), list(columns), rows)


def _timed_with(results: Results, system: str, setting: str) -> str:
    """Seeds that were timed apart may have different best batch sizes."""
    values = sorted({timing[setting] for timing in results.timings_of(system)})
    return " / ".join(value if isinstance(value, str) else f"{value:,}" for value in values)


def _main_note(results: Results, has_gap: bool) -> str:
    return notes.joined(
        notes.intervals_note(results),
        notes.reward_note(results),
        f"bsr has a beam of {results.summary['tuned']['beam']}." * ("bsr" in results.systems),
        "Gap closed is a system's gain in reward over greedy, as a share of bsr's."
        if has_gap
        else "Gap closed is left out: it needs greedy and bsr, with bsr's reward the higher in every seed.",
        notes.refinement_note(results),
        notes.overlap_note(results),
        notes.unlike_the_paper_note(results),
        notes.unguarded_note(results),
        notes.devices_note(results),
        notes.learned_metrics_off_note(results),
        notes.signatures_note(results, ["bleu", "chrf", *LEARNED_METRICS]),
    )


def break_even(results: Results) -> Table:
    title = f"Break-even against bsr on {results.data_name}"
    header = [
        "student",
        "unit",
        "to make it",
        "to translate a million",
        "bsr, a million",
        "break-even, sentences",
    ]
    if results.speed_of("bsr") is None:
        return Table(title, "Break-even is left out: it needs bsr.", header, [], 2)
    rows, bsr_device = [], results.timings_of("bsr")[0]["device"]
    preparation = {
        system: cost
        for system, cost in results.summary.get("preparation", {}).items()
        if all(timing["device"] == bsr_device for timing in results.timings_of(system))
    }
    timed = [system for system in results.systems if results.speed_of(system)]
    for system in filter(preparation.__contains__, timed):
        seconds, unit = preparation[system]["seconds"], preparation[system]["unit"]
        own, bsr = (_seconds_a_sentence(results, each, unit) for each in (system, "bsr"))
        # Rounding first keeps the error of a float from adding a sentence.
        sentences = f"{math.ceil(round(seconds / (bsr - own), 6)):,}" if own < bsr else "never"
        hours = (f"{each / 3600:,.3f}" for each in (seconds, 1e6 * own, 1e6 * bsr))
        rows.append([system, f"{unit}-hours", *hours, sentences])
    unknown = ", ".join(
        system for system in timed if system not in (*preparation, *_NOT_STUDENTS, *Q_VARIANTS)
    )
    note = notes.joined(
        "Break-even is how many sentences a student must translate in bsr's place to save what it cost to "
        "make: its pseudo-corpus, trajectories, every grid point and the model it starts from, but not the "
        "two teachers or tuning. It compares cost alone, whatever the quality. "
        f"{notes.seeds_note(results)} {notes.devices_note(results)}" * bool(rows),
        "A variant of q has no break-even: it is a question about q, not a model to ship."
        * any(system in Q_VARIANTS for system in timed),
        f"Break-even is left out for {unknown}: what each cost is not fully on record, or was not all spent "
        "on the kind of device that timed bsr." * bool(unknown),
    )
    return Table(title, note or "Break-even is left out: the study has no student.", header, rows, 2)


def _seconds_a_sentence(results: Results, system: str, unit: str) -> float:
    held = results.timings_of(system)[0]["threads"] if unit == "core" else 1
    return held / results.scores[system, "test", "sentences_per_second"].mean


def timings(results: Results) -> Table:
    counts = {"threads": "threads", "beam": "beam", "batch_tokens": "batch tokens"}
    measured = results.summary["timings"]
    rows = [
        [
            timing["system"],
            f"{timing['device']}, {timing['precision']}",
            str(timing["seed"]),
            *(f"{timing[name]:,}" for name in counts),
            f"{timing['sentences_per_second']:,.1f}",
        ]
        for timing in measured
    ]
    note = "No system was timed."
    if measured:
        note = (
            f"Raw text to raw text on the first {measured[0]['sentences']:,} test sentences, after a "
            "warm-up, without loading the models, each system at its best power-of-two batch size."
        )
    header = ["system", "timed on", "seed", *counts.values(), "sentences/s"]
    return Table(f"Speed on {results.data_name}", note, header, rows, 2)
