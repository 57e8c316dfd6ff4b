"""A checkpoint's dictionaries and subword model, as the user has them."""

import re
from pathlib import Path

from amortized_nmt.corpus.dictionaries import CONTROL_PIECES, FILLER
from amortized_nmt.corpus.segmenters import Merges, Segmenter, lines_as_written
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.subwords import Moses

_LEAST_KNOWN = 0.9  # a dictionary may have a few tags and rare characters besides
_ESCAPES = re.compile("&(apos|quot|amp|lt|gt|#91|#93|#124);")


def read_dictionary(path: Path) -> list[str]:
    """Its pieces from id 4 on."""
    lines: dict[str, int] = {}
    for number, line in enumerate(lines_as_written(path), 1):
        if not line.strip():
            continue
        if not (entry := re.fullmatch(r"(.+) -?\d+( #fairseq:overwrite)?\s*", line, re.DOTALL)):
            raise UserError(
                f"{path}, line {number}, should be a subword and its count, as in fairseq's dict.txt"
            )
        if entry[1] in lines or entry[1] in CONTROL_PIECES:
            raise UserError(
                f"{path}, line {number}: {entry[1]} is there already, and #fairseq:overwrite cannot be run"
            )
        lines[entry[1]] = number
    return list(lines)


def require_fit(pieces: list[str], dictionary: Path, segmenter: Segmenter, subwords: Path) -> None:
    longer = [piece for piece in pieces if len(piece.removesuffix("@@")) > 1 and not FILLER.fullmatch(piece)]
    if (known := sum(map(segmenter.knows, longer))) < _LEAST_KNOWN * len(longer):
        raise UserError(
            f"{dictionary} is not a dictionary of {subwords}, "
            f"which can make only {known:,} of its {len(longer):,} subwords"
        )


def moses_for(
    pieces: list[str], segmenter: Segmenter, asked: bool | None, lowercase: bool, normalise_punctuation: bool
) -> Moses | None:
    """Moses leaves its marks in a dictionary. What leaves none must be asked for."""
    escapes, hyphens = any(map(_ESCAPES.search, pieces)), "@-@" in pieces or "▁@-@" in pieces
    is_merged = isinstance(segmenter, Merges)
    marked = hyphens or ("&apos;s" in pieces or "&quot;" in pieces if is_merged else False)
    if asked is False and (lowercase or normalise_punctuation):
        raise UserError(
            "--lowercase and --normalise-punctuation are steps of Moses, so they cannot go with --no-moses"
        )
    text = "".join(piece for piece in pieces if not piece.startswith("<0x"))
    if not lowercase and text.islower():
        log.warning(
            "warning: the dictionary has no capital letter. If its text was lower-cased, add --lowercase"
        )
    if not (marked or lowercase or normalise_punctuation if asked is None else asked):
        if asked is None and is_merged and not any(re.search(r"\w[,?]$", piece) for piece in pieces):
            log.warning(
                "warning: no subword ends in a letter and a comma. If the text was tokenised, add --moses"
            )
        return None
    log.info("text will be tokenised with Moses, and translations detokenised")
    return Moses(
        lowercase=lowercase,
        normalise_punctuation=normalise_punctuation,
        split_hyphens=hyphens,
        escape=escapes,
    )
