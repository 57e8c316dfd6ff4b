"""A job's resume state. Rules do not declare it, because a retry wipes declared outputs."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from amortized_nmt.errors import ExpectedError


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(settings: object, inputs: Iterable[Path]) -> str:
    """Changes when the settings or the content of any input file or folder change."""
    files = [file for path in inputs for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    description = json.dumps([settings, [file_checksum(file) for file in files]], sort_keys=True)
    return hashlib.sha256(description.encode()).hexdigest()[:16]


@contextmanager
def resume_state(folder: Path, key: str) -> Iterator[Path]:
    """A folder that survives a failure of the block and is deleted on its success.

    State left under another key is stale, and is deleted unread.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(f"{folder}.lock").acquire(timeout=0)
    except Timeout:
        raise ExpectedError(f"another process is running the job whose state is in {folder}") from None
    with lock:
        for stale in folder.iterdir():
            if stale.name != key:
                shutil.rmtree(stale)
        (folder / key).mkdir(exist_ok=True)
        yield folder / key
        shutil.rmtree(folder)
