"""Learn subword-nmt's merges and fairseq's dictionaries, as the standard recipes do."""

import io
from collections import Counter
from contextlib import redirect_stderr
from pathlib import Path

from subword_nmt.learn_bpe import learn_bpe

from amortized_nmt.corpus.dictionaries import CONTROL_PIECES, write_dictionaries
from amortized_nmt.corpus.moses import Tokeniser
from amortized_nmt.corpus.segmenters import Merges
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress, log
from amortized_nmt.settings.subwords import Subwords

_ROWS_STEP = 8  # fairseq-preprocess fills a dictionary up to a multiple


def learn_merges(texts: list[Path], languages: list[str], settings: Subwords, model: Path) -> None:
    """One set of merges for both languages, from all of the text."""
    words = [_count_words(path, language, settings) for path, language in zip(texts, languages, strict=True)]
    codes = io.StringIO()
    counted = [f"{word} {count}" for word, count in (words[0] + words[1]).items()]
    if any(len(word) > 1 for own in words for word in own):
        with redirect_stderr(io.StringIO()):  # its progress bar
            learn_bpe(counted, codes, settings.size, is_dict=True)
    if (learned := codes.getvalue().count("\n") - 1) < 1:
        raise UserError(f"cannot learn subwords from {texts[0]}: no two characters stand together twice")
    if learned < settings.size:
        log.info(f"note: subwords.size is {settings.size:,}, but this corpus has room for {learned:,} only")
    merges, pieces = Merges(codes.getvalue().encode()), [Counter[str](), Counter[str]()]
    for own_words, own_pieces in zip(words, pieces, strict=True):
        for word, count in own_words.items():
            for piece in merges.split(word):
                own_pieces[piece] += count
    if settings.joint_dictionary:
        pieces = [pieces[0] + pieces[1]] * 2
    write_dictionaries(model, merges, settings.moses, dict(zip(languages, map(_listed, pieces), strict=True)))


def _count_words(path: Path, language: str, settings: Subwords) -> Counter[str]:
    split = Tokeniser(settings.moses, language).words if settings.moses else str.split
    counts, progress = Counter[str](), Progress(f"lines of {language}", total=None)
    for line in read_lines(path):
        counts.update(split(line))
        progress.advance()
    return counts


def _listed(counts: Counter[str]) -> list[str]:
    """In fairseq's order. A typed `</s>` must not become the control token, so it is left unknown."""
    pieces = sorted(counts.keys() - CONTROL_PIECES, key=lambda piece: (-counts[piece], piece))
    return pieces + [
        f"madeupword{number:04}" for number in range(-(len(pieces) + len(CONTROL_PIECES)) % _ROWS_STEP)
    ]
