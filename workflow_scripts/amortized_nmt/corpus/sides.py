"""Refuse files whose names say that they are in the other language of the study."""

import re
from itertools import pairwise

from amortized_nmt.corpus.languages import Languages, last_name_part
from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus import Corpus
from amortized_nmt.settings.corpus_files import CorpusFile, Part, as_file

_IF_NOT = "If a name misleads, link to the file under another"


def require_right_sides(corpus: Corpus) -> None:
    """Exchanging `source` and `target` alone would give models that translate the other way."""
    languages = Languages(corpus.source, corpus.target)

    def named_side(file: CorpusFile) -> int | None:
        return languages.side_of_file(last_name_part(file.member or file.file_name))

    for split, parts in corpus.parts.items():
        for part in parts:
            sides = list(map(named_side, part))
            if sides == [None, None] and len(differences := _differing_words(part)) == 1:
                sides = list(map(languages.side_of_file, differences.pop()))
            if sides == [1, 0]:
                first, second = (file.member or file.file_name for file in part)
                first, second = map(_place, part) if first == second else (first, second)
                raise UserError(
                    f"{split}: {first} and {second} seem swapped: the source, {corpus.source}, comes first. "
                    + _IF_NOT
                )
    for side, (key, role) in enumerate([("monolingual", "source"), ("target_monolingual", "target")]):
        for file in map(as_file, getattr(corpus, key)):
            if named_side(file) == 1 - side:
                raise UserError(
                    f"{key} takes text in the {role} language, {languages.names[side]}, which "
                    f"{file.member or file.file_name} seems not to be. {_IF_NOT}"
                )


def _place(file: CorpusFile) -> str:
    return "/".join(filter(None, [file.path or file.file_name, file.member]))


def _differing_words(part: Part) -> set[tuple[str, ...]]:
    """The (de, en) of train_de.txt and train_en.txt, or of de/train.txt and en/train.txt."""
    words = [re.findall(r"[^\W\d_]+", _place(file)) for file in part]
    if len(words[0]) != len(words[-1]):
        return set()
    pairs = list(zip(*words, strict=True))
    differing = {pair for pair in pairs if pair[0] != pair[-1]}
    directions = {pair for before, pair in pairwise(pairs) if before[0].lower() in ("to", "into")}
    return set() if differing & directions else differing  # to_en.txt may well be the source
