"""One metric, with each system's paired test against beam and against bsr."""

from itertools import count, product

from amortized_nmt.report import notes
from amortized_nmt.report.cells import METRIC_NAMES, difference_cell, score_cell
from amortized_nmt.report.results import Comparison, Results
from amortized_nmt.report.table import Table

_LEVEL = 0.05
_MARK_NOTES = {
    "beam": f"* is better than beam at p < {_LEVEL}.",
    "bsr": f"† is better than bsr, or not different from it at p < {_LEVEL}, which does not show that the "
    "two are equal: read the interval.",
}


def paired(results: Results, metric: str) -> Table | None:
    if results.comparisons is None or not results.has(metric):
        return None
    baselines = [name for name in _MARK_NOTES if any(key[1] == name for key in results.comparisons)]
    rows = []
    for split, system in product(results.splits, results.systems):
        if score := results.scores.get((system, split, metric)):
            tests = {name: results.comparisons.get((system, name, split, metric)) for name in baselines}
            marks = _marks(tests.get("beam"), tests.get("bsr"), lower_is_better=metric == "ter")
            cells = [cell for test in tests.values() for cell in _test_cells(test)]
            rows.append([split, system, score_cell(score, "sd_seeds", interval=False), marks, *cells])
    name = METRIC_NAMES[metric]
    header = ["set", "system", name, "marks"]
    header += [heading for each in baselines for heading in (f"minus {each}", f"p against {each}")]
    if not baselines:
        header, rows = header[:3], [row[:3] for row in rows]
    note = notes.joined(
        *(_MARK_NOTES[baseline] for baseline in baselines),
        "A lower TER is better." * (metric == "ter"),
        notes.seed_deviation_note(results),
        f"{notes.intervals_note(results)} Tests are paired by sentence, and not corrected for their number. "
        "Their p is sacrebleu's, in effect one-sided: it can be below 0.05 while the interval holds 0."
        if baselines
        else f"{notes.seeds_note(results)} There is no test: it needs beam or bsr, and one more system.",
        notes.reward_note(results) * (metric == "reward"),
        notes.signatures_note(results, [metric]),
        notes.overlap_note(results),
    )
    return Table(f"Paired tests of {name} on {results.data_name}", note, header, rows, 2, block=1)


def _marks(beam: Comparison | None, bsr: Comparison | None, lower_is_better: bool) -> str:
    sign = -1 if lower_is_better else 1
    beats_beam = beam is not None and sign * beam.difference > 0 and beam.p_value < _LEVEL
    holds_up = bsr is not None and not (sign * bsr.difference < 0 and bsr.p_value < _LEVEL)
    return "*" * beats_beam + "†" * holds_up


def _test_cells(test: Comparison | None) -> list[str]:
    if test is None:
        return ["", ""]
    return [difference_cell(test.difference, test.low, test.high), _p_cell(test.p_value)]


def _p_cell(p: float) -> str:
    """With more than three decimals where those would round it to 0, or across the level."""

    def faithful(rounded: float) -> bool:
        return (rounded > 0, rounded < _LEVEL) == (p > 0, p < _LEVEL)

    return next(f"{p:.{digits}f}" for digits in count(3) if faithful(round(p, digits)))
