"""`passes.tsv` and `controls.tsv`: non-autoregressive models by number of passes, and their gains."""

from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.bootstrap import interval
from amortized_nmt.evaluation.estimates import Estimate, deviation, mean_estimate, text_estimate
from amortized_nmt.evaluation.metrics import SENTENCE_METRICS, bleu_metric, chrf_metric
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.stored.tables import write_tsv

PASSES_COLUMNS = ["system", "split", "passes", "metric", "mean", "low", "high", "standard_error", "sd_seeds"]
CONTROL_COLUMNS = ["system", "control", "split", "passes", "metric", "difference", "low", "high", "sd_seeds"]

Key = tuple[str, str, int, str]  # model, split, passes, metric


def write_passes(
    models: list[str],
    seeds: list[int],
    splits: list[str],
    pairs: list[str],
    references: list[Path],
    translations: list[Path],
    bleu: BleuForLanguage,
    samples: int,
    scores: Path,
    controls: Path,
) -> None:
    """`translations` follows the product of models, seeds and splits. A pair is `model:control`."""
    wanted = {split: list(read_lines(path)) for split, path in zip(splits, references, strict=True)}
    metrics = {
        split: {"bleu": bleu_metric(bleu, lines), "chrf++": chrf_metric(bleu, lines, word_order=2)}
        for split, lines in wanted.items()
    }
    gleu = SENTENCE_METRICS["gleu"](bleu)
    by_seed: dict[Key, list[Estimate]] = defaultdict(list)
    for (model, _, split), path in zip(product(models, seeds, splits), translations, strict=True):
        for passes, lines in read_json(path).items():
            for name, metric in metrics[split].items():
                by_seed[model, split, int(passes), name].append(text_estimate(metric, lines, samples))
            gleus = numpy.array([100 * gleu(*pair) for pair in zip(lines, wanted[split], strict=True)])
            by_seed[model, split, int(passes), "gleu"].append(mean_estimate(gleus, samples))
    values = {key: numpy.array([each.value for each in found]) for key, found in by_seed.items()}
    means = {key: float(own.mean()) for key, own in values.items()}
    draws = {
        key: numpy.array([each.resamples for each in found]).mean(axis=0) for key, found in by_seed.items()
    }
    rows = (
        (*key, mean, *interval(draws[key]), deviation(draws[key]), deviation(values[key]))
        for key, mean in means.items()
    )
    write_tsv(scores, PASSES_COLUMNS, rows)

    differences = []
    for model, control in (pair.split(":") for pair in pairs):
        for ours in (key for key in means if key[0] == model):
            theirs = (control, *ours[1:])
            spread = interval(draws[ours] - draws[theirs])  # all share their resamples, so this is paired
            over_seeds = deviation(values[ours] - values[theirs])
            differences.append((model, *theirs, means[ours] - means[theirs], *spread, over_seeds))
    write_tsv(controls, CONTROL_COLUMNS, differences)
