"""Choose γ, the beam width and any γ′ on validation BLEU."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.estimates import corpus_score, sentence_statistics
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.progress import log
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.nbest import read_nbest, require_sentences
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.stored.tuned import Tuned, stamp_gamma, write_tuned
from amortized_nmt.tokens import Candidate


def tune(
    nbest: list[Path],
    references: Path,
    subwords: Path,
    seeds: list[int],
    beams: list[int],
    gammas: list[float],
    bleu: BleuForLanguage,
    grid: Path,
    tuned: Path,
    stamp: Path | None = None,
    lm_weights: Sequence[float] = (),
) -> None:
    """`nbest` has a file for each seed and beam, in the order of their product."""
    vocabulary, lines = Vocabulary(subwords, bleu.language), list(read_lines(references))
    metric, weights = bleu_metric(bleu), list(product(gammas, lm_weights or [0]))
    rows = []
    by_point: dict[tuple[int, float, float], list[float]] = defaultdict(list)
    for (seed, beam), path in zip(product(seeds, beams), nbest, strict=True):
        require_sentences([path], references, len(lines))
        totals = numpy.zeros((len(weights), 2 + 2 * metric.max_ngram_order), int)
        for candidates, reference in zip(read_nbest(path, vocabulary.checksum), lines, strict=True):
            # Few candidates ever win, and each is scored once.
            winners, places = numpy.unique(_winners(candidates, weights), return_inverse=True)
            texts = [vocabulary.decode(candidates[winner].tokens) for winner in winners]
            totals += sentence_statistics(metric, texts, [reference] * len(texts))[places]
        for (gamma, lm_weight), own in zip(weights, totals, strict=True):
            by_point[beam, gamma, lm_weight].append(score := corpus_score(metric, own))
            rows.append([seed, beam, gamma, score, *[lm_weight] * bool(lm_weights)])
    # Of equals, the first in sorted order wins: the cheaper beam, then the smaller γ, then the smaller γ′.
    beam, gamma, lm_weight = best = max(sorted(by_point), key=lambda point: fmean(by_point[point]))
    choice = Tuned(
        gamma=gamma, beam=beam, valid_bleu=fmean(by_point[best]), lm_weight=lm_weight if lm_weights else None
    )
    write_tsv(grid, ["seed", "beam", "gamma", "bleu", *["lm_weight"] * bool(lm_weights)], rows)
    if stamp:
        stamp_gamma(stamp, choice)
    write_tuned(tuned, choice)
    third = f", γ′ = {lm_weight:g}" if lm_weights else ""
    log.info(f"chose γ = {gamma:g}{third} and b = {beam}: validation BLEU {choice.valid_bleu:.2f}")


def _winners(candidates: list[Candidate], weights: list[tuple[float, float]]) -> numpy.ndarray:
    """The place of `best_candidate` at each γ and γ′."""
    forward, reverse, language = numpy.array([(*each[1:3], each.language or 0) for each in candidates]).T
    gamma, lm_weight = numpy.array(weights).T[..., None]
    return (forward + gamma * reverse + lm_weight * language).argmax(axis=1)
