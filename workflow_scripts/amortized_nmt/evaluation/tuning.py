"""Choose γ and the beam width on validation BLEU."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.progress import log
from amortized_nmt.settings.schema import BleuForLanguage
from amortized_nmt.stored.nbest import read_nbest, require_sentences
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.stored.tuned import Tuned, stamp_gamma, write_tuned
from amortized_nmt.tokens import best_candidate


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
) -> None:
    """`nbest` has a file for each seed and beam, in the order of their product."""
    vocabulary, lines = Vocabulary(subwords), list(read_lines(references))
    metric = bleu_metric(bleu, lines)
    rows = []
    by_point: dict[tuple[int, float], list[float]] = defaultdict(list)
    for (seed, beam), path in zip(product(seeds, beams), nbest, strict=True):
        require_sentences([path], references, len(lines))
        by_sentence = [
            [vocabulary.decode(best_candidate(candidates, gamma).tokens) for gamma in gammas]
            for candidates in read_nbest(path, vocabulary.checksum)
        ]
        for gamma, translations in zip(gammas, zip(*by_sentence, strict=True), strict=True):
            score = metric.corpus_score(translations, None).score
            rows.append((seed, beam, gamma, score))
            by_point[beam, gamma].append(score)
    # Of equals, the first in sorted order wins: the cheaper beam, then the smaller γ.
    beam, gamma = max(sorted(by_point), key=lambda point: fmean(by_point[point]))
    choice = Tuned(gamma=gamma, beam=beam, valid_bleu=fmean(by_point[beam, gamma]))
    write_tsv(grid, ["seed", "beam", "gamma", "bleu"], rows)
    if stamp:
        stamp_gamma(stamp, gamma)
    write_tuned(tuned, choice)
    log.info(f"chose γ = {gamma:g} and b = {beam}: validation BLEU {choice.valid_bleu:.2f}")
