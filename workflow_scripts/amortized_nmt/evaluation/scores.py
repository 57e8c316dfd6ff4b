"""`scores.tsv`, and `intervals.tsv` with each metric's mean over seeds and its bootstrap interval."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import numpy

from amortized_nmt.corpus.text import read_lines, read_pairs
from amortized_nmt.evaluation.bootstrap import interval
from amortized_nmt.evaluation.estimates import Estimate, gap_closed, mean_estimate, text_estimate
from amortized_nmt.evaluation.metrics import REWARD_PARTS, bleu_metric, chrf_metric
from amortized_nmt.settings.schema import BleuForLanguage
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.stored.tables import read_tsv, write_tsv
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.systems import REFERENCE

SCORE_COLUMNS = ["system", "seed", "split", "metric", "value"]
INTERVAL_COLUMNS = [
    *("system", "split", "metric", "mean", "low", "high"),
    *("seeds", "sd_seeds", "sd_sentences", "signature"),
]

Key = tuple[str, int, str, str]  # system, seed, split, metric


def write_scores(
    systems: list[str],
    seeds: list[int],
    splits: list[str],
    references: list[Path],
    translations: list[Path],
    rewards: list[Path],
    timings: list[Path],
    tuned: Path,
    bleu: BleuForLanguage,
    samples: int,
    scores: Path,
    intervals: Path,
) -> None:
    """Files come in the order of the product of systems, seeds and splits, as far as they have those.

    `rewards` has the references as a last system. Timings are of the split `test`.
    """
    gamma, everyone = read_tuned(tuned).gamma, [*systems, REFERENCE]
    reference_of = dict(zip(splits, references, strict=True))
    metrics = {}
    for split, path in reference_of.items():
        lines = list(read_lines(path))
        metrics[split] = {"bleu": bleu_metric(bleu, lines), "chrf": chrf_metric(lines)}

    found: dict[Key, Estimate] = {}
    for (system, seed, split), path in zip(product(systems, seeds, splits), translations, strict=True):
        lines = [line for line, _ in read_pairs(path, reference_of[split])]
        for name, metric in metrics[split].items():
            found[system, seed, split, name] = text_estimate(metric, lines, samples)
    for (system, seed, split), path in zip(product(everyone, seeds, splits), rewards, strict=True):
        for name, values in _rewards_by_sentence(path, gamma).items():
            found[system, seed, split, name] = mean_estimate(values, samples)
    for system, seed, split in product(systems, seeds, splits):
        if closed := gap_closed({name: found[name, seed, split, "reward"] for name in systems}, system):
            found[system, seed, split, "gap_closed"] = closed
    for (system, seed), path in zip(product(systems, seeds), timings, strict=True):
        found[system, seed, "test", "sentences_per_second"] = Estimate(
            read_json(path)["sentences_per_second"]
        )

    keys = sorted(found, key=lambda key: (everyone.index(key[0]), key[1], splits.index(key[2])))
    write_tsv(scores, SCORE_COLUMNS, ((*key, found[key].value) for key in keys))
    by_seed = defaultdict(list)
    for system, seed, split, name in keys:
        by_seed[system, split, name].append(found[system, seed, split, name])
    # A mean over only the seeds that have a gap to close would flatter.
    complete = ((*key, *_over_seeds(each)) for key, each in by_seed.items() if len(each) == len(seeds))
    write_tsv(intervals, INTERVAL_COLUMNS, complete)


def _rewards_by_sentence(path: Path, gamma: float) -> dict[str, numpy.ndarray]:
    rows = [row for row in read_tsv(path) if all(row.values())]
    parts = {name: numpy.array([float(row[name]) for row in rows]) for name in REWARD_PARTS}
    return {**parts, "reward": parts["forward_reward"] + gamma * parts["reverse_reward"]}


def _over_seeds(estimates: list[Estimate]) -> list[object]:
    values = [estimate.value for estimate in estimates]
    resamples = [each.resamples for each in estimates if each.resamples is not None]
    deviations = [each.sentence_deviation for each in estimates if each.sentence_deviation is not None]
    return [
        fmean(values),
        *(interval(numpy.mean(resamples, axis=0)) if len(resamples) == len(values) else (None, None)),
        len(values),
        stdev(values) if len(values) > 1 else None,
        fmean(deviations) if deviations else None,
        estimates[0].signature,
    ]
