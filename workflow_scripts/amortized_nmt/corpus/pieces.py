"""A joint SentencePiece model whose ids are also those of fairseq's dictionary."""

import hashlib
import io
import random
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import sentencepiece

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.subwords import Subwords
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.tokens import BOS, EOS, PAD, UNK, Tokens

# SentencePiece reads a typed "▁" as a space. No sentence holds an LF, so LF's byte piece stands for it.
_SPACE_MARK, _STAND_IN = "▁", "\n"
# These stay byte pieces: fairseq's dictionary file would take them for line ends.
_NEVER_IN_A_PIECE = str.maketrans("\r▁", "  ")


class PieceCodec:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.checksum = hashlib.sha256(content).hexdigest()
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            self._processor.LoadFromSerializedProto(content)
        except RuntimeError:
            raise UserError(f"{path} is damaged: it is not a SentencePiece model") from None
        self.pieces: list[str] = self._processor.id_to_piece(list(range(self._processor.get_piece_size())))

    def segment(self, line: str) -> list[str]:
        return [self.pieces[token] for token in self.encode(line)]

    def encode(self, line: str) -> Tokens:
        return self._processor.encode(line.replace(_SPACE_MARK, _STAND_IN))

    segment_translation, encode_translation = segment, encode  # it splits a model's own text like any other

    def decode(self, tokens: Sequence[int]) -> str:
        return self._processor.decode(list(tokens)).replace(_STAND_IN, _SPACE_MARK)


def learn_pieces(texts: list[Path], settings: Subwords, model: Path) -> None:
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
    size = len(PieceCodec(model).pieces)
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
