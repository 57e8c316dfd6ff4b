"""Three ways to please the reverse model without translating better: copying, padding and repeating."""

from collections.abc import Iterable

import numpy

from amortized_nmt.corpus.text import without_diacritics
from amortized_nmt.evaluation.bootstrap import resampled
from amortized_nmt.evaluation.estimates import Estimate
from amortized_nmt.evaluation.lengths import repeats
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.settings.evaluation import BleuForLanguage

HABITS = ("copy_rate", "length_ratio", "repetition")


def habit_counts(lines: Iterable[tuple[str, str, str]], bleu: BleuForLanguage) -> dict[str, numpy.ndarray]:
    """From each source, translation and reference, each habit's numerators and denominators: (sentences, 2).

    Words are BLEU's, in any case. A word that the reference also takes from the source is no copy.
    """
    tokenise, rows = bleu_metric(bleu).tokenizer, []
    as_read = without_diacritics if bleu.source_lacks_diacritics else str
    for texts in lines:
        source, output, reference = (tokenise(text.lower()).split() for text in texts)
        foreign = set(map(as_read, source)) - set(map(as_read, reference))
        copied = sum(as_read(word) in foreign and any(map(str.isalpha, word)) for word in output)
        again = repeats(output)
        rows.append([(copied, len(output)), (len(output), len(reference)), (sum(again), len(again))])
    return dict(zip(HABITS, numpy.array(rows).swapaxes(0, 1), strict=True))


def habit_estimate(counts: numpy.ndarray, samples: int) -> Estimate | None:
    """None where there is nothing to count. It has no interval if that is so in some resample."""
    part, whole = counts.sum(axis=0)
    if not whole:
        return None
    ratios = resampled(counts, lambda totals: totals[0] / (totals[1] or numpy.nan), samples)
    return Estimate(float(part / whole), None if numpy.isnan(ratios).any() else ratios)
