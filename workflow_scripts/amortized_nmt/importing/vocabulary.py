"""A checkpoint's dictionaries and subword model, as the user has them."""

import math
import re
from collections.abc import Sequence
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
    return list(_counts(path))


def _counts(path: Path) -> dict[str, int]:
    lines: dict[str, int] = {}
    for number, line in enumerate(lines_as_written(path), 1):
        if not line.strip():
            continue
        if not (entry := re.fullmatch(r"(.+) (-?\d{1,18})( #fairseq:overwrite)?\s*", line, re.DOTALL)):
            raise UserError(
                f"{path}, line {number}, should be a subword and its count, as in fairseq's dict.txt"
            )
        if entry[1] in lines or entry[1] in CONTROL_PIECES:
            raise UserError(
                f"{path}, line {number}: {entry[1]} is there already, and #fairseq:overwrite cannot be run"
            )
        lines[entry[1]] = int(entry[2])
    return lines


def allowed_pieces(
    given: Sequence[Path], threshold: int, dictionaries: list[Path], segmenter: Segmenter
) -> list[list[str]]:
    """What `apply-bpe --vocabulary` let through for the source and the target, or nothing without it."""
    is_merged = isinstance(segmenter, Merges)
    if len(given) > 2 or (given and not is_merged) or (threshold and not given):
        raise UserError(
            "--bpe-vocabulary takes one or two files, with BPE codes, and --bpe-threshold needs it"
        )
    if given:
        counts = map(_counts, (given[0], given[-1]))
        return [[piece for piece, count in each.items() if count >= threshold] for each in counts]
    if is_merged and any(map(_seems_filtered, dictionaries)):
        log.warning(
            "warning: the dictionary has rare characters and no rare subwords. "
            "If apply-bpe had --vocabulary, add --bpe-vocabulary and --bpe-threshold"
        )
    return []


def _seems_filtered(dictionary: Path) -> bool:
    rarest = {True: math.inf, False: math.inf}  # by whether a piece is one character
    for piece, count in _counts(dictionary).items():
        if not FILLER.fullmatch(piece):
            is_character = len(piece.removesuffix("@@")) == 1
            rarest[is_character] = min(rarest[is_character], count)
    return rarest[True] + 1 < rarest[False] < math.inf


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
    if not is_merged:  # SentencePiece splits an escape, but escaped text has no quotation mark of its own
        escapes |= set("&;'\"").intersection("".join(pieces)) == {"&", ";"}
    if escapes and not is_merged and not marked and asked is None:
        raise UserError(
            "the dictionary seems to be of text with &apos; and &quot; for quotation marks, as Moses writes. "
            "Add --moses if the text was tokenised with it, and otherwise --no-moses"
        )
    if asked is False and normalise_punctuation:
        raise UserError("--normalise-punctuation is a step of Moses, so it cannot go with --no-moses")
    text = "".join(piece for piece in pieces if not piece.startswith("<0x"))
    if not lowercase and text.islower():
        log.warning(
            "warning: the dictionary has no capital letter. If its text was lower-cased, add --lowercase"
        )
    if not (marked or (lowercase and is_merged) or normalise_punctuation if asked is None else asked):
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
