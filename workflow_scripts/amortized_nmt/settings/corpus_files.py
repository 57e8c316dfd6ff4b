"""A corpus's files: where each is, how to read it, and how they make up a split."""

import hashlib
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count, Encoding, FileName, as_list

UNCHECKED = "unchecked"
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".txz", ".tar.xz", ".tbz2", ".tar.bz2")
_ORIGIN = {"path", "url", "sha256", "md5", "name"}

Format = Literal["text", "sgml", "iwslt_tags", "tsv", "csv", "jsonl", "tmx", "xliff", "wmt_xml"]
Column = Annotated[
    Annotated[Count, Tag("<number>")] | Annotated[FileName, Tag("<name>")],
    Discriminator(lambda value: "<number>" if type(value) is int else "<name>"),
]


class CorpusFile(Section):
    path: FileName | None = None
    url: Annotated[str, Field(pattern=r"^https?://[^/]+/")] | None = None
    sha256: Annotated[str, Field(pattern=rf"^([0-9a-f]{{64}}|{UNCHECKED})$")] | None = None
    md5: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    name: Annotated[FileName, Field(pattern=r"^[^/]*[^/.][^/]*$")] | None = None
    member: FileName | None = None
    format: Format | None = None
    encoding: Encoding | None = None
    columns: Annotated[list[Column], Field(min_length=2, max_length=2)] | None = None
    header: bool | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    quoted: bool | None = None
    translator: FileName | None = None
    replace: dict[Annotated[str, Field(min_length=1)], str] = {}

    @field_validator("separator")
    @classmethod
    def _spelt_tab(cls, separator: str | None) -> str | None:
        return "\t" if separator in ("tab", r"\t") else separator

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.path is None) == (self.url is None):
            raise ValueError("needs either path or url")
        if self.path and (self.sha256 or self.md5 or self.name):
            raise ValueError("sha256, md5 and name go with url, not with path")
        if self.url and (self.sha256 is None) == (self.md5 is None):
            raise ValueError(f"needs either sha256 or md5. If none is published, write sha256: {UNCHECKED}")
        if self.url and not self.file_name:
            raise ValueError("its url ends in no file name: give one as `name`")
        return self

    @model_validator(mode="after")
    def _options_that_fit(self) -> Self:
        if self.member and not self.is_archive:
            raise ValueError(f"has a member, but {self.file_name} is not named like a zip or tar archive")
        if self.columns and self.columns[0] == self.columns[1]:
            raise ValueError("columns should be two different ones: the source's, then the target's")
        return self

    @property
    def file_name(self) -> str:
        return self.name or PurePosixPath(self.path or urlsplit(self.url or "").path).name

    @property
    def is_archive(self) -> bool:
        return self.file_name.lower().endswith(ARCHIVE_SUFFIXES)

    @property
    def checksum(self) -> str:
        """What a download and its folder are known by: a sha256, or another kind and its value."""
        if self.sha256 == UNCHECKED:
            return f"{UNCHECKED}-{hashlib.sha256(str(self.url).encode()).hexdigest()[:16]}"
        return self.sha256 or f"md5-{self.md5}"

    @property
    def options(self) -> dict[str, Any]:
        """Those settings that say how to read it, as far as they are set."""
        return self.model_dump(exclude_defaults=True, exclude=_ORIGIN)

    def described(self) -> str | dict[str, Any]:
        if self.url is None:
            return {"path": self.file_name, **self.options} if self.options else self.file_name
        address = urlsplit(self.url)
        without_password = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
        return {**self.model_dump(exclude_defaults=True), "url": without_password}


def _shape(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "<part>"
    return "<settings>" if isinstance(value, dict | CorpusFile) else "<path>"


_Path = Annotated[FileName, Tag("<path>")]
_Settings = Annotated[CorpusFile, Tag("<settings>")]
File = Annotated[
    _Path | _Settings,
    Discriminator(_shape, custom_error_type="file", custom_error_message="should be one file, not a list"),
]
Files = Annotated[list[File], BeforeValidator(lambda value: [] if value is None else as_list(value))]
_Part = Annotated[list[File], Field(min_length=1, max_length=2), Tag("<part>")]
Split = Annotated[
    list[Annotated[_Path | _Settings | _Part, Discriminator(_shape)]],
    Field(min_length=1),
    BeforeValidator(as_list),
]

Part = list[CorpusFile]
"""One file that holds both languages, or a source file and a target file."""


def as_file(file: str | CorpusFile) -> CorpusFile:
    return CorpusFile(path=file) if isinstance(file, str) else file


def parts_of(split: Split) -> list[Part]:
    """A list of just two files is a source and a target. In any other list, each entry is a part."""
    if len(split) == 2 and not any(isinstance(entry, list) for entry in split):
        return [[as_file(file) for file in split if not isinstance(file, list)]]
    return [list(map(as_file, as_list(entry))) for entry in split]


class Reading(Section):
    """What a job needs to read files. It is derived from `Corpus`, and every file has a path."""

    source: str
    target: str
    encoding: str = "utf-8"
    parts: list[Part]
