"""Members of zip and tar archives, as streams. Nothing is extracted, so a member's name can do no harm."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from amortized_nmt.corpus.text import SIGNS_OF_DAMAGE
from amortized_nmt.errors import UserError

_MOST_LISTED = 30


class Archive:
    def __init__(self, path: Path) -> None:
        self.path, self._is_zip = path, path.suffix.lower() == ".zip"

    @property
    def names(self) -> list[str]:
        """Of its regular files, without those that macOS adds."""
        return [name for name in self._members if not PurePosixPath(name).name.startswith(".")]

    def listing(self) -> str:
        more = len(self.names) - _MOST_LISTED
        return (", ".join(self.names[:_MOST_LISTED]) or "no file") + (
            f" and {more:,} more" if more > 0 else ""
        )

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        entries = self._members.get(str(PurePosixPath(name)), [])
        if len(entries) != 1:
            raise UserError(
                f"{self.path} has {len(entries) or 'no'} files called {name}. It holds {self.listing()}"
            )
        with self._opened() as archive:
            try:
                stream = archive.open(entries[0]) if self._is_zip else archive.extractfile(entries[0])
            except RuntimeError:
                raise UserError(
                    f"{self.path}: {name} is encrypted, or packed in an unusual way: unpack it"
                ) from None
            with stream:
                yield stream

    @cached_property
    def _members(self) -> dict[str, list[Any]]:
        with self._opened() as archive:
            if self._is_zip:
                files = [(entry.filename, entry) for entry in archive.infolist() if not entry.is_dir()]
            else:
                files = [(entry.name, entry) for entry in archive if entry.isfile()]
                while archive.fileobj.read(1 << 20):  # gzip checks its content only at the very end
                    pass
        members: dict[str, list[Any]] = {}
        for name, entry in files:
            members.setdefault(str(PurePosixPath(name)), []).append(entry)
        return members

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with zipfile.ZipFile(self.path) if self._is_zip else tarfile.open(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, tarfile.TarError, *SIGNS_OF_DAMAGE) as error:
            reason = str(error).partition(":\n")[0]
            raise UserError(f"cannot read {self.path}, or it is damaged or cut short: {reason}") from None
