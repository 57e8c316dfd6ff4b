"""Text to fairseq's memory-mapped format."""

from pathlib import Path

import torch
from fairseq.data import indexed_dataset

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress, log
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.tokens import EOS, Tokens


def binarize(texts: list[Path], languages: list[str], subwords: Path, max_length: int, data: Path) -> None:
    """A folder that `fairseq-train` reads, in either direction."""
    with publishing(data) as draft:
        draft.mkdir()
        counts = [
            _write_side(
                [text], language, subwords, max_length, draft / f"train.{'-'.join(languages)}.{language}"
            )
            for text, language in zip(texts, languages, strict=True)
        ]
        if counts[0] != counts[1]:
            raise UserError(
                f"{texts[0]} has {counts[0]:,} lines but {texts[1]} has {counts[1]:,}: they must be aligned"
            )


def binarize_language(texts: list[Path], language: str, subwords: Path, max_length: int, data: Path) -> None:
    """The same for a language model, of all the texts in turn."""
    with publishing(data) as draft:
        draft.mkdir()
        _write_side(texts, language, subwords, max_length, draft / "train")


def _ids_in(line: str) -> Tokens:
    return list(map(int, line.split()))


def _write_side(texts: list[Path], language: str, subwords: Path, max_length: int, prefix: Path) -> int:
    """Only text that was not cleaned for it can be past `max_length`. It is cut, so that no pair is lost."""
    vocabulary, progress = Vocabulary(subwords, language), Progress(f"lines of {language}", total=None)
    builder = indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(vocabulary))
    for text in texts:
        cut = 0
        for tokens in map(_ids_in if text.name.endswith(".txt.ids") else vocabulary.encode, read_lines(text)):
            builder.add_item(torch.tensor([*tokens[:max_length], EOS]))
            cut += len(tokens) > max_length
            progress.advance()
        if cut:
            log.warning(f"warning: {cut:,} lines of {text} are cut to cleaning.max_length, {max_length:,}")
    builder.finalize(f"{prefix}.idx")
    vocabulary.write_fairseq_dictionary(prefix.with_name(f"dict.{language}.txt"))
    return progress.done
