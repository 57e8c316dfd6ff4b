"""Bootstrap resampling of sentences, with the draws and percentiles of `sacrebleu --confidence`."""

from collections.abc import Callable

import numpy

SEED = 12345  # sacrebleu's default


def resampled(
    statistics: numpy.ndarray, score: Callable[[numpy.ndarray], float], samples: int
) -> numpy.ndarray:
    """The score of each resample of `statistics`, (sentences, n), whose rows add up over a corpus.

    The draws depend on the number of sentences alone, so all systems and seeds share them.
    """
    generator, sentences = numpy.random.default_rng(SEED), len(statistics)
    draws = (generator.choice(sentences, sentences) for _ in range(samples))
    return numpy.array([score(numpy.bincount(draw, minlength=sentences) @ statistics) for draw in draws])


def interval(scores: numpy.ndarray) -> tuple[float, float]:
    """The central 95%."""
    ordered, tail = numpy.sort(scores), len(scores) // 40
    return float(ordered[tail]), float(ordered[-1 - tail])


def p_value(difference: float, resampled_differences: numpy.ndarray) -> float:
    """That of `sacrebleu --paired-bs`, but for systems that never differ, which it calls significant."""
    sizes = numpy.abs(resampled_differences)
    if not sizes.any():
        return 1.0
    return (int((sizes - sizes.mean() > abs(difference)).sum()) + 1) / (len(sizes) + 1)
