"""Where the corpus comes from, and how it is cleaned."""

import re
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Discriminator, Field, Tag, model_validator

from amortized_nmt.errors import UserError
from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count, Encoding, FileName, Name, Number, Share


class Download(Section):
    url: Annotated[str, Field(pattern=r"^https?://[^/]+/.*[^/]$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

    @property
    def name(self) -> str:
        return PurePosixPath(urlsplit(self.url).path).name


File = Annotated[
    Annotated[FileName, Tag("<path>")] | Annotated[Download, Tag("<download>")],
    Discriminator(lambda value: "<download>" if isinstance(value, dict | Download) else "<path>"),
]
FilePair = Annotated[list[File], Field(min_length=2, max_length=2)]


class Synthetic(Section):
    train: Annotated[Count, Field(le=10_000_000)] = 8000
    valid: Annotated[Count, Field(le=100_000)] = 300
    test: Annotated[Count, Field(le=100_000)] = 500
    seed: Count = 1
    omission: Share = 0.5


class Corpus(Section):
    source: Name
    target: Name
    train: FilePair | None = None
    valid: FilePair | None = None
    test: FilePair | None = None
    more_tests: dict[Name, FilePair] = {}
    monolingual: list[File] = []
    target_monolingual: list[File] = []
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
            if not self.synthetic and not getattr(self, split):
                raise ValueError(f"needs {split}: [source file, target file]")
        if unknown := [name for name in self.allow_overlap if name not in self.more_tests]:
            raise ValueError(f"allow_overlap names {unknown[0]}, which is not in more_tests")
        if self.synthetic and (self.source, self.target) != ("de", "en"):
            raise ValueError("the synthetic corpus has source de and target en")
        return self

    @model_validator(mode="after")
    def _no_wildcards(self) -> Self:
        for file in chain(*self.files.values()):
            path = file.name if isinstance(file, Download) else str(self.local_path(file))
            if re.search(r"\{.*\}", path):
                raise ValueError(
                    f"Snakemake takes the braces in {path} for a wildcard: rename it or link to it"
                )
        return self

    @property
    def files(self) -> dict[str, list[str | Download]]:
        """The source and target file of each split that is not generated."""
        splits = {"train": self.train, "valid": self.valid, "test": self.test, **self.more_tests}
        return {split: pair for split, pair in splits.items() if pair}

    def local_path(self, file: str | Download) -> Path | None:
        """Where the user keeps a file, or None if it has to be downloaded."""
        folder = Path(self.folder or "").expanduser()
        if isinstance(file, Download):
            return folder / file.name if self.folder else None
        return folder / Path(file).expanduser()


class Cleaning(Section):
    max_length: Annotated[Count, Field(le=1024)] = 250
    max_length_ratio: Annotated[Number, Field(ge=1)] | None = None
    remove_held_out: bool = True
    drop_duplicates: bool = False


def require_corpus_files(corpus: Corpus) -> None:
    """Snakemake would keep the results of an earlier corpus, since it cannot make them again."""
    for split, pair in corpus.files.items():
        key = f"corpus.more_tests.{split}" if split in corpus.more_tests else f"corpus.{split}"
        for path in map(corpus.local_path, pair):
            if path is not None and not path.is_file():
                raise UserError(f"{key}: there is no file {path}")
