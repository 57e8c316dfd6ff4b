"""Outputs appear under their name only once they are complete."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO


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


def write_json(destination: Path, content: Any) -> None:
    with publishing_text(destination) as file:
        print(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False), file=file)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
