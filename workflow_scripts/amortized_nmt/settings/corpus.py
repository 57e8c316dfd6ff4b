"""Where the corpus comes from, and how it is cleaned."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus_files import CorpusFile, Files, Part, Split, as_file, parts_of
from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count, Encoding, FileName, Name, Number, Share, typed_path


class Synthetic(Section):
    train: Annotated[Count, Field(le=10_000_000)] = 8000
    valid: Annotated[Count, Field(le=100_000)] = 300
    test: Annotated[Count, Field(le=100_000)] = 500
    seed: Count = 1
    omission: Share = 0.5


class HoldOut(Section):
    """How the sets that have no files are taken from the training pairs."""

    valid: Annotated[Count, Field(le=100_000)] | None = None
    test: Annotated[Count, Field(le=100_000)] | None = None
    seed: Count = 1
    valid_every: Annotated[Count, Field(ge=2)] | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.valid and self.valid_every:
            raise ValueError("has both valid and valid_every: remove one")
        return self


class Corpus(Section):
    source: Name
    target: Name
    train: Split | None = None
    valid: Split | None = None
    test: Split | None = None
    more_tests: dict[Name, Split] = {}
    hold_out: HoldOut = HoldOut()
    monolingual: Files = []
    target_monolingual: Files = []
    allow_overlap: list[Name] = []
    folder: FileName | None = None
    encoding: Encoding = "utf-8"
    synthetic: Synthetic | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.source.lower() == self.target.lower():
            raise ValueError("source and target need different names")
        for split in ("train", "valid", "test"):
            if split in self.more_tests:
                raise ValueError(f"more_tests cannot have a set called {split}")
            if self.synthetic and getattr(self, split):
                raise ValueError(f"has both {split} and synthetic: remove one")
        if not self.synthetic and not self.train:
            raise ValueError("needs train: [source file, target file], or one file that holds both")
        for key, split in (("valid", "valid"), ("valid_every", "valid"), ("test", "test")):
            if getattr(self.hold_out, key) and split not in self.drawn_splits:
                raise ValueError(f"has a {split} set already, so hold_out.{key} would do nothing: remove one")
        if unknown := [name for name in self.allow_overlap if name not in self.more_tests]:
            raise ValueError(f"allow_overlap names {unknown[0]}, which is not in more_tests")
        if self.synthetic and (self.source, self.target) != ("de", "en"):
            raise ValueError("the synthetic corpus has source de and target en")
        return self

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        checksums: dict[str, str] = {}
        for _, file in self.keyed_files():
            path = file.file_name if file.url else str(self.local_path(file))
            if re.search(r"\{.*\}", path):
                raise ValueError(
                    f"Snakemake takes the braces in {path} for a wildcard: rename it or link to it"
                )
            if file.url and self.folder and checksums.setdefault(path, file.checksum) != file.checksum:
                raise ValueError(f"two downloads would both be {path} in folder: give one another `name`")
        return self

    @property
    def parts(self) -> dict[str, list[Part]]:
        """Of each split that has files of its own."""
        splits = {"train": self.train, "valid": self.valid, "test": self.test, **self.more_tests}
        return {name: parts_of(split) for name, split in splits.items() if split}

    @property
    def drawn_splits(self) -> list[str]:
        """Those that are held out of the training pairs."""
        return [] if self.synthetic else [split for split in ("valid", "test") if not getattr(self, split)]

    def keyed_files(self) -> Iterator[tuple[str, CorpusFile]]:
        """Every file, with the key under `corpus` that names it."""
        for split, parts in self.parts.items():
            key = f"more_tests.{split}" if split in self.more_tests else split
            yield from ((key, file) for file in chain(*parts))
        for key in ("monolingual", "target_monolingual"):
            yield from ((key, as_file(file)) for file in getattr(self, key))

    def local_path(self, file: CorpusFile) -> Path | None:
        """Where the user keeps a file, or None if it has to be downloaded."""
        folder = typed_path(self.folder or "")
        if file.path is None:
            return folder / file.file_name if self.folder else None
        return folder / typed_path(file.path)

    def described(self) -> dict[str, Any]:
        """The settings for others to read: file names and URLs, and nothing of this machine's folders."""

        def names_only(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(names_only, value))
            if isinstance(value, dict):
                return {name: names_only(split) for name, split in value.items()}
            return as_file(value).described()

        settings = self.model_dump(mode="json", exclude_defaults=True, exclude={"folder"})
        for key in ("train", "valid", "test", "more_tests", "monolingual", "target_monolingual"):
            if key in settings:
                settings[key] = names_only(getattr(self, key))
        if self.synthetic:  # at its defaults it would be empty, and the report would not call it synthetic
            settings["synthetic"] = self.synthetic.model_dump()
        else:
            settings["encoding"] = self.encoding
        if self.drawn_splits:
            settings["hold_out"] = self.hold_out.model_dump(exclude_none=True)
        return settings


class Cleaning(Section):
    max_length: Annotated[Count, Field(le=1024)] = 250
    max_length_ratio: Annotated[Number, Field(ge=1)] | None = None
    max_words: Count | None = None
    max_word_ratio: Annotated[Number, Field(ge=1)] | None = None
    remove_held_out: bool = True
    drop_duplicates: bool = False


def require_corpus_files(corpus: Corpus) -> None:
    """Snakemake would keep the results of an earlier corpus, since it cannot make them again."""
    for key, file in corpus.keyed_files():
        if (path := corpus.local_path(file)) is not None and not path.is_file():
            raise UserError(f"corpus.{key}: there is no file {path.absolute()}")
