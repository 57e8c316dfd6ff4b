"""`sentences.json`: the text behind the report's examples and its sentence browser."""

import math
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.cells import by_cell
from amortized_nmt.evaluation.sentence_rewards import read_rewards
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.stored.tuned import read_tuned

FORMAT_VERSION = 1


def write_sentences(
    texts: list[Path],
    translations: list[Path],
    rewards: list[Path],
    subwords: Path,
    tuned: Path,
    sentences: Path,
) -> None:
    """`texts` alternates sources and references, each named `<split>.<language>`. The rest is of one seed."""
    vocabulary, weights = Vocabulary(subwords, texts[0].suffix[1:]), read_tuned(tuned)
    splits: dict[str, dict] = {}
    for sources, references in zip(texts[::2], texts[1::2], strict=True):
        lines = list(read_lines(sources))
        splits[sources.stem] = {
            "source": lines,
            "reference": list(read_lines(references)),
            "source_subwords": [len(vocabulary.segment(line)) for line in lines],
            "translations": {},
            "rewards": {},
        }
    for cell, path in by_cell(translations).items():
        splits[cell.split]["translations"][cell.system] = list(read_lines(path))
    for cell, path in by_cell(rewards).items():
        values = read_rewards(path, weights)["reward"].tolist()
        splits[cell.split]["rewards"][cell.system] = [
            None if math.isnan(each) else round(each, 4) for each in values
        ]
    write_json(
        sentences, {"format_version": FORMAT_VERSION, "seed": cell.seed, "splits": splits}, indent=None
    )
