"""The corpus that the options of `init` name: its languages, its settings, and a trial reading."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from amortized_nmt.corpus.holding_out import draw
from amortized_nmt.corpus.languages import labels_in, language_pairs_in, last_name_part, short_code
from amortized_nmt.corpus.reading import ONE_LANGUAGE, read_monolingual, read_split
from amortized_nmt.corpus.sides import require_right_sides
from amortized_nmt.corpus.text import ENCODING_FLAG, Pair
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress
from amortized_nmt.settings.corpus import Corpus
from amortized_nmt.settings.corpus_files import Part, Reading, as_file
from amortized_nmt.settings.values import without_variant

_NOT_LANGUAGES = {"src", "tgt", "trg", "ref", "raw", "tok", "bpe", "dev", "val", "tst"}
_NOT_LANGUAGES |= {"tsv", "csv", "tmx", "xlf", "zip", "tar", "tgz"}


class GivenCorpus:
    def __init__(
        self,
        splits: dict[str, list[list[Path]]],
        monolingual: list[Path],
        source: str | None,
        target: str | None,
        encoding: str,
        options: dict[str, Any],
    ) -> None:
        for split, parts in splits.items():
            if max(map(len, parts)) > 2:
                raise UserError(
                    f"--{split} takes a source and a target file, or one with both. "
                    "Repeat it to add more sentences; a sentence has one reference"
                )
        every_part = list(chain(*splits.values()))
        for file in chain(*every_part, monolingual):
            if file.exists() and not file.is_file():
                raise UserError(f"{file} is a folder or a pipe. A study needs files that it can read again")
        of_one = {"format": options["format"]} if options.get("format") in ONE_LANGUAGE else {}
        of_both = {name: value for name, value in options.items() if name not in of_one}
        if of_both and all(len(files) == 2 for files in every_part):
            raise UserError(
                f"--{min(of_both)} is for a file that holds both languages, and two files are a source and a "
                "target. For two that each hold both, repeat the option: --train FILE --train FILE"
            )
        source, target = _languages(splits["train"][0], source, target)
        self.settings: dict[str, Any] = {"source": source, "target": target, "encoding": encoding}
        for split, parts in splits.items():
            entries = [_entry(files, of_one if len(files) == 2 else of_both) for files in parts]
            self.settings[split] = entries[0] if len(entries) == 1 else entries
        if monolingual:
            self.settings["monolingual"] = _entry(monolingual, of_one)

    @staticmethod
    def read_through(corpus: Corpus) -> int:
        """Read every file once, so that a mistake shows now. Returns the number of training pairs."""

        def reading(parts: list[Part]) -> Reading:
            return Reading(source=corpus.source, target=corpus.target, encoding=corpus.encoding, parts=parts)

        require_right_sides(corpus)
        counts = {}
        for split, parts in corpus.parts.items():
            progress = Progress("pairs", total=None)
            pairs = _counted(read_split(reading(parts), ENCODING_FLAG), progress)
            if split == "train" and corpus.drawn_splits:
                draw(enumerate(pairs, 1), corpus.hold_out, corpus.drawn_splits)
            elif not sum(all(map(str.strip, pair)) for pair in pairs):
                raise UserError(f"--{split}: no pair of {parts[0][0].path} has a sentence on both sides")
            counts[split] = progress.done
        for file in map(as_file, corpus.monolingual):
            if not sum(bool(line.strip()) for line in read_monolingual(reading([[file]]), 0, ENCODING_FLAG)):
                raise UserError(f"--monolingual: {file.path} has no sentences")
        return counts["train"]


def _counted(pairs: Iterator[Pair], progress: Progress) -> Iterator[Pair]:
    for pair in pairs:
        progress.advance()
        yield pair


def _entry(files: list[Path], options: dict[str, Any]) -> list[Any]:
    paths = [str(file.absolute()) for file in files]
    return [{"path": path, **options} if options else path for path in paths]


def _languages(files: list[Path], source: str | None, target: str | None) -> tuple[str, str]:
    """Those that are not given come from the names: train.de and train.en, or train.de-en.tsv."""
    if source and target:
        return source, target
    named = list(map(_language_of, files))
    pairs = [pair for pair in language_pairs_in(files[0].name) if pair[0] != pair[1]]
    given = source or target
    if len(files) == len(pairs) == 1 and (not given or short_code(given) in map(short_code, pairs[0])):
        named = list(pairs[0])
    if len(named) < 2 or not ((source or named[0]) and (target or named[1])):
        raise UserError("name the languages with --source and --target")
    own, other = named if source else named[::-1]
    if given and (given == other != own or short_code(given) == short_code(other) != short_code(own)):
        if len(files) == 2:
            raise UserError(
                f"--train: {files[0].name} and {files[1].name} seem swapped: the source comes first"
            )
        named.reverse()
    return source or named[0], target or named[1]


def _language_of(file: Path) -> str:
    """The `de` of train.de, train.de.gz or test.de.sgm, or the `fr-CA` of train.fr-CA. Otherwise empty."""
    code = last_name_part(file.name)
    is_code = re.fullmatch("[a-z]{2,3}([-_].+)?", code) and labels_in(code) == [code]
    is_language = is_code and without_variant(code) not in _NOT_LANGUAGES
    return code if is_language and f".{code}" in file.suffixes else ""
