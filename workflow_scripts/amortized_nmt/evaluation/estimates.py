"""One metric of one system, seed and split, with the resamples behind its interval."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy
from sacrebleu.metrics.base import Metric

from amortized_nmt.evaluation.bootstrap import resampled


class Estimate(NamedTuple):
    value: float
    resamples: numpy.ndarray | None = None
    sentence_deviation: float | None = None
    signature: str | None = None


def sentence_statistics(
    metric: Metric, translations: list[str], references: list[str] | None = None
) -> numpy.ndarray:
    """(sentences, n), whose rows add up over a corpus. Without `references`, `metric` holds them."""
    # sacrebleu's own bootstrap uses this method and the next. It has no public way to average over seeds.
    return numpy.array(metric._extract_corpus_statistics(translations, [references] if references else None))


def corpus_score(metric: Metric, totals: numpy.ndarray) -> float:
    return metric._compute_score_from_stats(totals.tolist()).score


def corpus_estimate(metric: Metric, statistics: numpy.ndarray, samples: int) -> Estimate:
    score = partial(corpus_score, metric)
    return Estimate(score(statistics.sum(axis=0)), resampled(statistics, score, samples))


def text_estimate(metric: Metric, translations: list[str], samples: int) -> Estimate:
    return corpus_estimate(metric, sentence_statistics(metric, translations), samples)


def mean_estimate(values: numpy.ndarray, samples: int) -> Estimate:
    resamples = resampled(values[:, None], lambda totals: totals[0] / len(values), samples)
    return Estimate(float(values.mean()), resamples, deviation(values))


def deviation(values: numpy.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def gap_closed(rewards: Mapping[str, Estimate], system: str) -> Estimate | None:
    """(R_system − R_greedy) / (R_bsr − R_greedy), or None where there is no gap to close."""
    if not {"greedy", "bsr"} <= rewards.keys() or rewards["bsr"].value <= rewards["greedy"].value:
        return None
    own, greedy, bsr = rewards[system], rewards["greedy"], rewards["bsr"]
    value = (own.value - greedy.value) / (bsr.value - greedy.value)
    assert own.resamples is not None and greedy.resamples is not None and bsr.resamples is not None
    gaps = bsr.resamples - greedy.resamples
    # Where a resample has no gap, the ratio is unbounded and has no honest interval.
    return Estimate(value, (own.resamples - greedy.resamples) / gaps if (gaps > 0).all() else None)
