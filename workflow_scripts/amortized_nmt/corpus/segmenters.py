"""Subword models that work on strings, as those beside a fairseq dictionary do."""

import io
from collections.abc import Collection
from pathlib import Path

import sentencepiece
from subword_nmt.apply_bpe import BPE

from amortized_nmt.errors import UserError

_MARK = "@@"  # ends a piece that its word goes on after
_MOST_CACHED_WORDS = 1_000_000


class SentencePieces:
    file_name, inner_mark = "sentencepiece.model", ""

    def __init__(self, model: bytes) -> None:
        self.model, self._processor = model, sentencepiece.SentencePieceProcessor(model_proto=model)

    def split(self, text: str) -> list[str]:
        return self._processor.encode(text, out_type=str)

    def join(self, pieces: list[str]) -> str:
        return self._processor.decode_pieces(pieces)

    def knows(self, piece: str) -> bool:
        return not self._processor.is_unknown(self._processor.piece_to_id(piece))


class Merges:
    """subword-nmt's byte-pair encoding."""

    file_name, inner_mark = "bpe.codes", _MARK

    def __init__(self, model: bytes, allowed: Collection[str] = ()) -> None:
        """With `allowed`, any other piece is split again, as by `apply-bpe --vocabulary`."""
        self.model, self._bpe = model, BPE(io.StringIO(model.decode(), newline="\n"), vocab=set(allowed))

    def split(self, text: str) -> list[str]:
        if len(self._bpe.cache) > _MOST_CACHED_WORDS:
            self._bpe.cache.clear()
        pieces = []
        for word in text.split():
            *first, last = self._bpe.segment_tokens([word])
            # A word that itself ends in the mark must not be joined to the next.
            pieces += [*first, last[:-1] + _MARK, last[-1]] if last.endswith(_MARK) else [*first, last]
        return pieces

    def join(self, pieces: list[str]) -> str:
        return "".join(piece[: -len(_MARK)] if piece.endswith(_MARK) else f"{piece} " for piece in pieces)

    def knows(self, piece: str) -> bool:
        merged = piece[: -len(_MARK)] if piece.endswith(_MARK) else f"{piece}</w>"
        return not {merged, piece}.isdisjoint(self._bpe.bpe_codes_reverse)


Segmenter = SentencePieces | Merges
SEGMENTERS: dict[str, type[Segmenter]] = {kind.file_name: kind for kind in (SentencePieces, Merges)}


def lines_as_written(path: Path) -> list[str]:
    """Not normalised as sentences are, since two subwords may differ in that alone."""
    content = path.read_bytes()
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").split("\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8 text") from None


def read_segmenter(path: Path) -> Segmenter:
    """A SentencePiece model, or the codes of subword-nmt or fastBPE."""
    content = path.read_bytes()
    if content.startswith(b"\n") and b"\x15" in content[:64]:  # how a model's first piece is encoded
        try:
            return SentencePieces(content)
        except RuntimeError:
            raise UserError(f"{path} is damaged: it is not a SentencePiece model") from None
    header, merges = [], []
    for number, line in enumerate(lines_as_written(path), 1):
        fields = line.strip(" ").split(" ")
        if number == 1 and line.strip() in ("#version: 0.1", "#version: 0.2"):
            header = [line.strip()]
        elif len(fields) == 2:
            merges.append(" ".join(fields))
        elif len(fields) == 3 and fields[2].isdigit():  # fastBPE's counts; it ends words as version 0.2 does
            header = ["#version: 0.2"]
            merges.append(" ".join(fields[:2]))
        elif line.strip():
            raise UserError(
                f"{path}, line {number}, is not a merge of two subwords: "
                "the file should be BPE codes or a SentencePiece .model"
            )
    if not merges:
        raise UserError(f"{path} has no merges: it should be BPE codes or a SentencePiece .model")
    return Merges("".join(f"{line}\n" for line in header + merges).encode())
