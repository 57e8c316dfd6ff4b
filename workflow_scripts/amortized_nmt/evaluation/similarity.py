"""`similarity.tsv`: BLEU between each pair of systems."""

from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy
from sacrebleu.metrics import BLEU
from sacrebleu.metrics.helpers import extract_all_word_ngrams

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.cells import by_cell
from amortized_nmt.evaluation.estimates import corpus_score
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.tables import write_tsv


def write_similarity(translations: list[Path], bleu: BleuForLanguage, similarity: Path) -> None:
    """The mean of both directions and of the seeds, each seed's systems against one another."""
    metric, scores = bleu_metric(bleu), defaultdict(list)
    runs: dict[tuple[str, int], dict[str, Path]] = defaultdict(dict)
    for cell, path in by_cell(translations).items():
        runs[cell.split, cell.seed][cell.system] = path
    for (split, _), paths in runs.items():
        systems, matches = list(paths), _matches(metric, list(paths.values()))
        for pair in combinations(range(len(systems)), 2):
            both = fmean(_bleu(metric, matches, *order) for order in (pair, pair[::-1]))
            scores[split, systems[pair[0]], systems[pair[1]]].append(both)
    write_tsv(
        similarity,
        ["split", "system", "other", "bleu"],
        ((*key, fmean(each)) for key, each in scores.items()),
    )


def _matches(metric: BLEU, paths: list[Path]) -> numpy.ndarray:
    """Clipped n-gram matches, (systems, systems, orders). The diagonal has each system's totals."""
    orders = metric.max_ngram_order
    matches = numpy.zeros((len(paths), len(paths), orders), int)
    for lines in zip(*map(read_lines, paths), strict=True):
        found: list[Counter[tuple[str, ...]]] = [
            extract_all_word_ngrams(metric._preprocess_segment(line), 1, orders)[0] for line in lines
        ]
        ngrams = list(set().union(*found))
        counts = numpy.array([[own[ngram] for ngram in ngrams] for own in found], int)
        is_of_order = numpy.array(list(map(len, ngrams)), int)[:, None] == numpy.arange(1, orders + 1)
        matches += numpy.minimum(counts[:, None], counts) @ is_of_order
    return matches


def _bleu(metric: BLEU, matches: numpy.ndarray, system: int, reference: int) -> float:
    lengths = [matches[each, each, 0] for each in (system, reference)]
    return corpus_score(
        metric, numpy.array([*lengths, *matches[system, reference], *matches[system, system]])
    )
