"""Outputs appear under their name only once they are complete."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from amortized_nmt.errors import UserError


@contextmanager
def publishing(destination: Path) -> Iterator[Path]:
    """A scratch path for a file or folder, renamed to `destination` if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / destination.name
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            # A network file system reports a full disk only here.
            with file.open("rb") as written:
                os.fsync(written.fileno())
        if draft.is_dir() and destination.is_dir():
            shutil.rmtree(destination)
        draft.replace(destination)


@contextmanager
def publishing_text(destination: Path) -> Iterator[TextIO]:
    with publishing(destination) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        yield file


def write_json(destination: Path, content: Any, indent: int | None = 2) -> None:
    with publishing_text(destination) as file:
        print(json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False), file=file)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def require_new_folder(folder: Path) -> None:
    """For a folder that a user names, since publishing replaces what is there."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already: choose another folder")
    if folder.resolve() == Path.cwd():
        raise UserError("name a new folder, not the current one")
