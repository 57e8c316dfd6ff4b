"""Refuse files whose names say that they are in the other language of the study."""

import re
from collections.abc import Iterator
from itertools import pairwise

from amortized_nmt.corpus.languages import ROLES, Languages, is_title, labels_in, last_name_part, words_in
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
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
            by_words = [list(map(languages.side_of_file, words)) for words in _only_differences(part)]
            if sides == [1, 0] or (sides == [None, None] and [1, 0] in by_words):
                first, second = (file.member or file.file_name for file in part)
                first, second = map(_place, part) if first == second else (first, second)
                raise UserError(
                    f"{split}: {first} and {second} seem swapped: the source, {corpus.source}, comes first. "
                    + _IF_NOT
                )
            if len(part) == 2 and part[0] == part[1]:
                raise UserError(f"{split}: {_place(part[0])} is both the source and the target")
            if doubt := _doubt_of(part, sides, languages):
                log.warning(f"warning: {split}: {doubt}")
    for side, (key, role) in enumerate([("monolingual", "source"), ("target_monolingual", "target")]):
        for file in map(as_file, getattr(corpus, key)):
            if named_side(file) == 1 - side:
                raise UserError(
                    f"{key} takes text in the {role} language, {languages.names[side]}, which "
                    f"{file.member or file.file_name} seems not to be. {_IF_NOT}"
                )


def _doubt_of(part: Part, sides: list[int | None], languages: Languages) -> str | None:
    """One name alone is no proof: test.mt may be a machine's output, and not Maltese."""
    for side, file in enumerate(part if len(part) == 2 else ()):
        ending = last_name_part(file.member or file.file_name)
        is_a_third = sides[side] is None and sides[1 - side] is not None and len(ending) == 2
        if sides[side] == 1 - side or (is_a_third and is_title(ending)):
            return f"{_place(file)} is read as {languages.names[side]}, but is named for another language"
    return None


def _place(file: CorpusFile) -> str:
    return "/".join(filter(None, [file.path or file.file_name, file.member]))


def _only_differences(part: Part) -> Iterator[tuple[str, ...]]:
    """The (de, en) of train_de.txt and train_en.txt, or of de/train.src and en/train.tgt."""
    places, roles = [re.sub(r"\d+", " ", _place(file)) for file in part], ROLES[0] | ROLES[1]
    for words in (list(map(split, places)) for split in (labels_in, words_in)):
        pairs = list(zip(*words, strict=True)) if len(words[0]) == len(words[-1]) else []
        differing = {pair for pair in pairs if pair[0] != pair[-1] and not roles.issuperset(pair)}
        directions = {pair for before, pair in pairwise(pairs) if before[0].lower() in ("to", "into")}
        if len(differing) == 1 and not differing & directions:  # to_en.txt may well be the source
            yield differing.pop()
