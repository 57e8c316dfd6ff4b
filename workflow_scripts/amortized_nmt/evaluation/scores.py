"""`scores.tsv`, `intervals.tsv` with means over seeds, and `comparisons.tsv` with paired tests."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

import numpy

from amortized_nmt.evaluation.bootstrap import interval, p_value
from amortized_nmt.evaluation.cells import Cell, by_cell
from amortized_nmt.evaluation.estimates import Estimate, corpus_estimate, gap_closed, mean_estimate
from amortized_nmt.evaluation.habits import HABITS, habit_estimate
from amortized_nmt.evaluation.metrics import REWARD_PARTS, text_metrics
from amortized_nmt.evaluation.sentence_rewards import read_rewards
from amortized_nmt.evaluation.statistics import read_statistics
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.stored.tables import read_tsv, write_tsv
from amortized_nmt.stored.tuned import Tuned, read_tuned
from amortized_nmt.systems import REFERENCE, system_named

SCORE_COLUMNS = ["system", "seed", "split", "metric", "value"]
INTERVAL_COLUMNS = [
    *("system", "split", "metric", "mean", "low", "high"),
    *("seeds", "sd_seeds", "sd_sentences", "signature"),
]
COMPARISON_COLUMNS = ["system", "baseline", "split", "metric", "difference", "low", "high", "p_value"]
BASELINES = ("beam", "bsr")

Seeds = dict[tuple[str, str, str], list[Estimate]]  # by system, split and metric


def write_scores(
    statistics: list[Path],
    rewards: list[Path],
    learned: list[Path],
    checkpoints: list[Path],
    timings: Path,
    tuned: Path,
    bleu: BleuForLanguage,
    samples: int,
    scores: Path,
    intervals: Path,
    comparisons: Path,
    given: Sequence[str] = (),
    learned_in_lower_case: bool = False,
) -> None:
    """Rows come in the order of `rewards`, which also has the references.

    A file of `learned` lies under a folder named after its metric, and so is that metric's checkpoint named.
    `given` names the models that the study did not train, and so has only one of.
    """
    found: dict[Cell, dict[str, Estimate]] = {cell: {} for cell in by_cell(rewards)}
    metrics, weights = text_metrics(bleu), read_tuned(tuned)
    for cell, path in by_cell(statistics).items():
        for name, (counts, signature) in read_statistics(path).items():
            if name in metrics:
                estimate = corpus_estimate(metrics[name], counts, samples)
                found[cell][name] = estimate._replace(signature=signature)
            elif habit := habit_estimate(counts, samples):
                found[cell][name] = habit
    for record in checkpoints:
        signature = read_json(record)["signature"] + "|case:lc" * learned_in_lower_case
        for cell, path in by_cell(path for path in learned if path.parts[-4] == record.stem).items():
            values = numpy.array([100 * float(row["score"]) for row in read_tsv(path)])
            found[cell][record.stem] = mean_estimate(values, samples)._replace(signature=signature)
    for cell, path in by_cell(rewards).items():
        for name, values in read_rewards(path, weights).items():
            found[cell][name] = mean_estimate(values[~numpy.isnan(values)], samples)
    for cell in found:
        rivals = {each.system: found[each]["reward"] for each in found if each[1:] == cell[1:]}
        if cell.system != REFERENCE and (closed := gap_closed(rivals, cell.system)):
            found[cell]["gap_closed"] = closed
    for timing in read_json(timings):
        cell = Cell(timing["system"], timing["seed"], "test")
        found[cell]["sentences_per_second"] = Estimate(timing["sentences_per_second"])

    rows = ((*cell, name, each.value) for cell, own in found.items() for name, each in own.items())
    write_tsv(scores, SCORE_COLUMNS, rows)
    by_seed: Seeds = defaultdict(list)
    for (system, _, split), own in found.items():
        for name, estimate in own.items():
            by_seed[system, split, name].append(estimate)
    # A mean over only the seeds that have a gap to close would flatter.
    seeds = len({cell.seed for cell in found})
    by_seed = {key: each for key, each in by_seed.items() if len(each) == seeds}
    write_tsv(
        intervals,
        INTERVAL_COLUMNS,
        ((*key, *_over_seeds(each, _is_one_run(key, given, weights))) for key, each in by_seed.items()),
    )
    write_tsv(comparisons, COMPARISON_COLUMNS, _compared(by_seed))


def _mean(estimates: list[Estimate]) -> tuple[float, numpy.ndarray | None]:
    resamples = [each.resamples for each in estimates if each.resamples is not None]
    value = fmean(each.value for each in estimates)
    return value, numpy.mean(resamples, axis=0) if len(resamples) == len(estimates) else None


def _is_one_run(key: tuple[str, str, str], given: Sequence[str], tuned: Tuned) -> bool:
    """Whether no trained model has a part in this figure. Its deviation over seeds would be a made-up 0."""
    system, metric = system_named(key[0]), key[2]
    scorers = {"forward", "reverse", *["lm"] * bool(tuned.lm_weight)}
    models = scorers if system and system.method == "bsr" else {system.model if system else ""}
    if metric in ("reward", "gap_closed"):
        models = models | scorers
    elif metric in REWARD_PARTS:
        models = models | {metric.removesuffix("_reward")}
    return metric != "sentences_per_second" and models <= {"", *given}


def _over_seeds(estimates: list[Estimate], is_one_run: bool) -> list[object]:
    value, resamples = _mean(estimates)
    estimates = estimates[:1] if is_one_run else estimates
    deviations = [each.sentence_deviation for each in estimates if each.sentence_deviation is not None]
    return [
        value,
        *((None, None) if resamples is None else interval(resamples)),
        len(estimates),
        stdev(each.value for each in estimates) if len(estimates) > 1 else None,
        fmean(deviations) if deviations else None,
        estimates[0].signature,
    ]


def _compared(by_seed: Seeds) -> Iterator[list[object]]:
    """All systems and seeds share their resamples, so a difference of two is paired."""
    for (system, split, metric), own in by_seed.items():
        for baseline in BASELINES:
            theirs = by_seed.get((baseline, split, metric))
            if (
                not theirs
                or system in (baseline, REFERENCE)
                or metric in ("gap_closed", "sentences_per_second", *HABITS)
            ):
                continue
            (value, resamples), (base, base_resamples) = _mean(own), _mean(theirs)
            assert resamples is not None and base_resamples is not None
            difference, drawn = value - base, resamples - base_resamples
            yield [system, baseline, split, metric, difference, *interval(drawn), p_value(difference, drawn)]
