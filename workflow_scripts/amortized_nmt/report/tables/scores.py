"""Each system's scores, and the paper's two ablations."""

from amortized_nmt.report import notes
from amortized_nmt.report.cells import METRIC_NAMES, score_rows
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import Table
from amortized_nmt.systems import Q_VARIANTS, REFERENCE

ABLATION_METRICS = ["forward_reward", "reverse_reward", "bleu"]
DISTILLED = ["kd_beam", "kd"]
DISTILLED_NOTE = "kd_beam learns from the outputs of beam, and kd from those of bsr."


def bleu(results: Results) -> Table:
    metrics = list(filter(results.has, ["bleu", "chrf", "ter"]))
    *others, last = names = [METRIC_NAMES[metric] for metric in metrics]
    note = notes.joined(
        notes.intervals_note(results),
        notes.seed_deviation_note(results),
        "A lower TER is better." * ("ter" in metrics),
        notes.signatures_note(results, metrics),
        notes.overlap_note(results),
    )
    title = f"{', '.join(others)} and {last} on {results.data_name}"
    rows = score_rows(results, results.systems, metrics)
    return Table(title, note, ["set", "system", *names], rows, 2, block=1)


def rewards(results: Results) -> Table:
    columns = {
        "forward_reward": "forward, log p(y given x)",
        "reverse_reward": "reverse, log p(x given y)",
        "reward": "reward",
    }
    if results.has("lm_reward"):
        columns["lm_reward"] = "language model, log p(y)"
    note = notes.joined(
        f"Mean (standard deviation over sentences). {notes.reward_note(results)} "
        f"{notes.intervals_note(results)} A line whose source is empty is not counted.",
        notes.overlap_note(results),
    )
    rows = score_rows(results, [*results.systems, REFERENCE], columns)
    header = ["set", "system", *columns.values()]
    return Table(f"Rewards on {results.data_name}", note, header, rows, 2, block=1)


def distillation(results: Results) -> Table | None:
    if not set(DISTILLED) <= set(results.systems):
        return None
    note = notes.joined(DISTILLED_NOTE, notes.unequal_students_note(results))
    return _ablation(results, "kd against kd_beam", note, DISTILLED)


def trajectories(results: Results) -> Table | None:
    variants = [name for name in results.systems if name in Q_VARIANTS]
    if not variants:
        return None
    note = notes.joined(
        "Each variant is q with one more kind of trajectory: references, outputs of bsr, "
        "or outputs of an ensemble of forward models.",
        notes.unlike_the_paper_note(results),
    )
    return _ablation(results, "q with added trajectories", note, ["q", *variants])


def _ablation(results: Results, subject: str, explanation: str, systems: list[str]) -> Table:
    note = notes.joined(
        explanation,
        notes.DEVIATIONS_NOTE,
        notes.intervals_note(results),
        notes.signatures_note(results, ABLATION_METRICS),
        notes.overlap_note(results),
    )
    header = ["set", "system", *(METRIC_NAMES[metric] for metric in ABLATION_METRICS)]
    rows = score_rows(results, systems, ABLATION_METRICS)
    return Table(f"{subject} on {results.data_name}", note, header, rows, 2, block=1)
