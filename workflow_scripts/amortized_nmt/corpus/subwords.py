"""One language's vocabulary, of either stored form: raw text to token ids, and back."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from amortized_nmt.corpus.dictionaries import DictionaryCodec
from amortized_nmt.corpus.pieces import PieceCodec, learn_pieces
from amortized_nmt.progress import log
from amortized_nmt.settings.subwords import Subwords
from amortized_nmt.tokens import RESERVED_IDS, Tokens

_LEADING_BLANKS = re.compile(r"^[\s\ufeff]+")
# The UTF-8 bytes of spaces beyond ASCII, such as C2 A0 and E2 80 89.
_MAY_SPELL_A_SPACE = {f"<0x{byte:02X}>" for byte in (*b"\xc2\xe1\xe2\xe3", *range(0x80, 0xB0))}


class Vocabulary:
    def __init__(self, path: Path, language: str = "") -> None:
        """A `subwords.model` serves every language. A `vocabulary.json` has a dictionary for each."""
        self.codec = DictionaryCodec(path, language) if path.suffix == ".json" else PieceCodec(path)
        self.checksum, self.pieces = self.codec.checksum, self.codec.pieces

    def __len__(self) -> int:
        return len(self.pieces)

    @property
    def inner_mark(self) -> str:
        """What ends a piece that its word goes on after. SentencePiece marks a word's start instead."""
        return self.codec.segmenter.inner_mark if isinstance(self.codec, DictionaryCodec) else ""

    def segment(self, line: str) -> list[str]:
        """The subwords themselves, known to the dictionary or not."""
        return self.codec.segment(line.strip())

    def encode(self, line: str) -> Tokens:
        return self.codec.encode(line.strip())

    def segment_translation(self, line: str) -> list[str]:
        """Of a line that a model may have written."""
        return self.codec.segment_translation(line.strip())

    def encode_translation(self, line: str) -> Tokens:
        return self.codec.encode_translation(line.strip())

    def decode(self, tokens: Sequence[int]) -> str:
        if not tokens:
            return ""
        # A model is free to spell NUL in bytes, which no reader of text accepts.
        text = unicodedata.normalize("NFC", self.codec.decode(tokens).replace("\0", "\ufffd"))
        # In the form that our reader gives, so that sacrebleu scores a written file as we do.
        return _LEADING_BLANKS.sub("", text).rstrip()

    def encode_up_to(
        self, limit: int, lines: Iterable[str], name: str, first_line: int = 1, translations: bool = False
    ) -> list[Tokens]:
        """Encode lines, cutting any that is longer than `limit` subwords, with a warning."""
        encoded = list(map(self.encode_translation if translations else self.encode, lines))
        for number, tokens in enumerate(encoded, first_line):
            if len(tokens) > limit:
                log.warning(
                    f"warning: {name}, line {number}, has {len(tokens):,} subwords; "
                    f"the model reads only the first {limit:,}"
                )
                del tokens[limit:]
        return encoded

    def blank_tokens(self) -> list[int]:
        """Ids that cannot make a translation non-empty on their own."""
        return [
            token
            for token in range(RESERVED_IDS, len(self))
            if not self.decode([token]) or self.pieces[token] in _MAY_SPELL_A_SPACE
        ]

    def write_fairseq_dictionary(self, path: Path) -> None:
        path.write_text("".join(f"{piece} 1\n" for piece in self.pieces[RESERVED_IDS:]), encoding="utf-8")


def learn_subwords(texts: list[Path], settings: Subwords, model: Path, languages: Sequence[str] = ()) -> None:
    if settings.algorithm == "subword_nmt":
        from amortized_nmt.corpus.merges import learn_merges  # here, because Moses is slow to import

        learn_merges(texts, list(languages), settings, model)
    else:
        learn_pieces(texts, settings, model)
