"""What every format's reader is given, and what it gives back."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from amortized_nmt.corpus.archives import Archive
from amortized_nmt.corpus.text import DECOMPRESSORS, split_lines
from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus_files import CorpusFile

_EMPTY_ROW = re.compile(r"[ \t]*|,+|;+")


class Record(NamedTuple):
    """Of a file that holds both languages. A side that the file leaves out is None."""

    line: int
    source: str | None
    target: str | None


class Segment(NamedTuple):
    """Of a file that holds one language. Where it has an `identity`, its translation has the same."""

    line: int
    text: str
    identity: str | None = None


@dataclass(frozen=True)
class Document:
    """A file, or a member of an archive."""

    settings: CorpusFile
    encoding: str
    encoding_option: str  # the flag or setting that the user would change
    archive: Archive | None = None
    member: str | None = None

    @property
    def name(self) -> str:
        """For messages."""
        return f"{self.member} in {self.settings.path}" if self.member else str(self.settings.path)

    @property
    def file_name(self) -> str:
        """Without folders or the suffix of a compression."""
        stored = self._stored_name
        return stored.stem if stored.suffix.lower() in DECOMPRESSORS else stored.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.file_name).suffix.lower()

    @property
    def _stored_name(self) -> PurePosixPath:
        return PurePosixPath(self.member or self.settings.file_name)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            if self.archive and self.member:
                stream = stack.enter_context(self.archive.open(self.member))
            else:
                try:
                    stream = stack.enter_context(Path(self.name).open("rb"))
                except OSError as error:
                    raise UserError(f"cannot read {self.name}: {error.strerror}") from None
            decompress = DECOMPRESSORS.get(self._stored_name.suffix.lower())
            yield stack.enter_context(decompress(stream)) if decompress else stream

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            yield from split_lines(stream, self.name, self.encoding, self.encoding_option)

    def lines_of_records(self) -> Iterator[str]:
        """Without the empty lines or rows that an editor or spreadsheet leaves at the end."""
        empty = 0
        for line in self.lines():
            if _EMPTY_ROW.fullmatch(line):
                empty += 1
                continue
            if empty:
                yield from repeat("", empty)
                empty = 0
            yield line

    def mistake(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}, line {line}: {problem}")
