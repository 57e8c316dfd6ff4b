"""Write the synthetic corpus's three splits."""

import random
from pathlib import Path

from amortized_nmt.corpus.synthetic.grammar import Grammar
from amortized_nmt.corpus.text import writing_pairs
from amortized_nmt.settings.corpus import Synthetic


def write_corpus(settings: Synthetic, train: list[Path], valid: list[Path], test: list[Path]) -> None:
    """Only training targets leave details out, like crawled text beside a carefully translated test set."""
    for split, files in {"train": train, "valid": valid, "test": test}.items():
        # A generator for each split, so that the size of one does not change the others.
        grammar = Grammar(random.Random(f"{settings.seed} {split}"), settings.omission * (split == "train"))
        with writing_pairs(*files) as write:
            for _ in range(getattr(settings, split)):
                write(grammar.sentence())
