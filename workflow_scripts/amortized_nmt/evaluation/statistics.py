"""sacrebleu's counts for each sentence of one file. They are slow to make, and a resample sums them."""

from pathlib import Path

import numpy

from amortized_nmt.corpus.text import read_pairs
from amortized_nmt.evaluation.estimates import sentence_statistics
from amortized_nmt.evaluation.metrics import text_metrics
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.atomic import read_json, write_json


def write_statistics(translations: Path, references: Path, bleu: BleuForLanguage, statistics: Path) -> None:
    lines, wanted = map(list, zip(*read_pairs(translations, references), strict=True))
    content = {
        name: {
            "signature": str(metric.get_signature()),
            "columns": sentence_statistics(metric, lines).T.tolist(),
        }
        for name, metric in text_metrics(bleu, wanted).items()
    }
    write_json(statistics, content, indent=None)


def read_statistics(path: Path) -> dict[str, tuple[numpy.ndarray, str]]:
    """Each metric's counts, (sentences, n), and its signature."""
    return {
        name: (numpy.array(each["columns"]).T, each["signature"]) for name, each in read_json(path).items()
    }
