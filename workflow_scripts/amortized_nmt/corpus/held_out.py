"""Validation and test sets. They are checked and never filtered."""

import re
from pathlib import Path

from amortized_nmt.corpus.reading import read_two_files
from amortized_nmt.corpus.text import writing_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log

# (what it looks like, its sign, the share of lines that must show it)
_SIGNS_OF_PREPROCESSING = [
    ("subword text", re.compile(r"\S@@ |(?:^| )▁\S.* ▁\S"), 0.1),
    ("tokenised", re.compile(r"\w \.\s*$|\w , \w| &apos;\w"), 0.3),
]


def copy_held_out(raw: list[Path], encoding: str, texts: list[Path]) -> None:
    pairs = list(read_two_files(raw, encoding))
    for side, path in enumerate(raw):
        if not any(pair[side].strip() for pair in pairs):
            raise UserError(f"{path} has no sentences")
    references = [reference for _, reference in pairs]
    for kind, sign, share in _SIGNS_OF_PREPROCESSING:
        if sum(bool(sign.search(line)) for line in references) > share * len(references):
            log.warning(
                f"warning: {raw[1]} looks {kind}, so its BLEU is not comparable with BLEU on raw text"
            )
            break
    with writing_pairs(*texts) as write:
        for pair in pairs:
            write(pair)
