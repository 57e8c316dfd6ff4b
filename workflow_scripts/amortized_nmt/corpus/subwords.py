"""A joint SentencePiece vocabulary whose ids are also those of fairseq's dictionary."""

import hashlib
import io
import random
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import sentencepiece

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.schema import Subwords
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.tokens import BOS, EOS, PAD, RESERVED_IDS, UNK, Tokens

# SentencePiece reads a typed "▁" as a space. No sentence holds an LF, so LF's byte piece stands for it.
_SPACE_MARK, _STAND_IN = "▁", "\n"
# These stay byte pieces: fairseq's dictionary file would take them for line ends.
_NEVER_IN_A_PIECE = str.maketrans("\r▁", "  ")
_LEADING_BLANKS = re.compile(r"^[\s\ufeff]+")


class Vocabulary:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.checksum = hashlib.sha256(content).hexdigest()
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            self._processor.LoadFromSerializedProto(content)
        except RuntimeError:
            raise UserError(f"{path} is damaged: it is not a SentencePiece model") from None

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, line: str) -> Tokens:
        return self._processor.encode(line.strip().replace(_SPACE_MARK, _STAND_IN))

    def decode(self, tokens: Sequence[int]) -> str:
        if not tokens:
            return ""
        text = self._processor.decode(list(tokens)).replace(_STAND_IN, _SPACE_MARK)
        # A model is free to spell NUL in bytes, which no reader of text accepts.
        text = unicodedata.normalize("NFC", text.replace("\0", "\ufffd"))
        # In the form that our reader gives, so that sacrebleu scores a written file as we do.
        return _LEADING_BLANKS.sub("", text).rstrip()

    def encode_up_to(self, limit: int, lines: Iterable[str], name: str, first_line: int = 1) -> list[Tokens]:
        """Encode lines, cutting any that is longer than `limit` subwords, with a warning."""
        encoded = [self.encode(line) for line in lines]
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
            if not self.decode([token]) or self._may_spell_a_space(token)
        ]

    def _may_spell_a_space(self, token: int) -> bool:
        # The UTF-8 bytes of spaces beyond ASCII, such as C2 A0 and E2 80 89.
        if not self._processor.is_byte(token):
            return False
        byte = int(self._processor.id_to_piece(token)[1:-1], 16)
        return byte in b"\xc2\xe1\xe2\xe3" or 0x80 <= byte <= 0xAF

    def write_fairseq_dictionary(self, path: Path) -> None:
        pieces = (self._processor.id_to_piece(token) for token in range(RESERVED_IDS, len(self)))
        path.write_text("".join(f"{piece} 1\n" for piece in pieces), encoding="utf-8")


def learn_subwords(texts: list[Path], settings: Subwords, model: Path) -> None:
    lines = _sample(chain.from_iterable(map(read_lines, texts)), settings.sample_sentences)
    learned = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line.translate(_NEVER_IN_A_PIECE) for line in lines),
            model_writer=learned,
            model_type=settings.algorithm,
            vocab_size=settings.size,
            hard_vocab_limit=False,
            character_coverage=settings.character_coverage,
            byte_fallback=True,
            normalization_rule_name="identity",
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            num_threads=1,  # the unigram model depends on the number of threads
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if needed:
            raise UserError(
                f"subwords.size: this corpus's characters alone need {needed[1]}; "
                "raise it, or lower subwords.character_coverage"
            ) from None
        raise UserError(f"cannot learn subwords from {texts[0]}: {error}") from None
    with publishing(model) as draft:
        draft.write_bytes(learned.getvalue())
    size = len(Vocabulary(model))
    if size < settings.size:
        log.info(f"note: subwords.size is {settings.size:,}, but this corpus has room for {size:,} only")


def _sample(lines: Iterable[str], size: int) -> list[str]:
    """A reservoir sample with a fixed seed, so that memory does not grow with the corpus."""
    generator = random.Random(0)
    kept: list[str] = []
    for index, line in enumerate(lines):
        if index < size:
            kept.append(line)
        elif (slot := generator.randrange(index + 1)) < size:
            kept[slot] = line
    return kept
