"""Text to fairseq's memory-mapped format."""

import shutil
from pathlib import Path

import torch
from fairseq.data import indexed_dataset

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_pairs
from amortized_nmt.progress import Progress, log
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.tokens import EOS


def binarize(texts: list[Path], languages: list[str], subwords: Path, max_length: int, data: Path) -> None:
    """A folder that `fairseq-train` reads, in either direction.

    Only a pseudo-corpus can have a sentence past `max_length`. It is cut, so that no pair is lost.
    """
    vocabulary = Vocabulary(subwords)
    with publishing(data) as draft:
        draft.mkdir()
        prefixes = [draft / f"train.{'-'.join(languages)}.{language}" for language in languages]
        builders = [
            indexed_dataset.make_builder(f"{prefix}.bin", "mmap", len(vocabulary)) for prefix in prefixes
        ]
        progress, cut = Progress("pairs", total=None), 0
        for pair in read_pairs(texts[0], texts[1]):
            for builder, line in zip(builders, pair, strict=True):
                tokens = vocabulary.encode(line)
                builder.add_item(torch.tensor([*tokens[:max_length], EOS]))
                cut += len(tokens) > max_length
            progress.advance()
        if cut:
            log.warning(
                f"warning: {cut:,} lines of {texts[1]} are cut to cleaning.max_length, {max_length:,}"
            )
        for builder, prefix in zip(builders, prefixes, strict=True):
            builder.finalize(f"{prefix}.idx")
        dictionaries = [draft / f"dict.{language}.txt" for language in languages]
        vocabulary.write_fairseq_dictionary(dictionaries[0])
        shutil.copyfile(*dictionaries)
