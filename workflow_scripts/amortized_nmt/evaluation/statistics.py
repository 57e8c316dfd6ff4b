"""The counts behind each sentence's scores, for one file. They are slow to make, and a resample sums them."""

from pathlib import Path

import numpy

from amortized_nmt.corpus.text import read_lines, read_pairs
from amortized_nmt.evaluation.estimates import sentence_statistics
from amortized_nmt.evaluation.habits import habit_counts
from amortized_nmt.evaluation.metrics import text_metrics
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.stored.atomic import read_json, write_json


def write_statistics(
    translations: Path, sources: Path, references: Path, bleu: BleuForLanguage, statistics: Path
) -> None:
    lines, wanted = map(list, zip(*read_pairs(translations, references), strict=True))
    counts = {
        name: (sentence_statistics(metric, lines), str(metric.get_signature()))
        for name, metric in text_metrics(bleu, wanted).items()
    }
    habits = habit_counts(zip(read_lines(sources), lines, wanted, strict=True), bleu)
    counts |= {name: (each, "") for name, each in habits.items()}
    content = {
        name: {"signature": signature, "columns": each.T.tolist()}
        for name, (each, signature) in counts.items()
    }
    write_json(statistics, content, indent=None)


def read_statistics(path: Path) -> dict[str, tuple[numpy.ndarray, str]]:
    """Each metric's counts, (sentences, n), and its signature."""
    return {
        name: (numpy.array(each["columns"]).T, each["signature"]) for name, each in read_json(path).items()
    }
