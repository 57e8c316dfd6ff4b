"""POSIX record locks. An NFS server enforces them across machines, and they end with their process."""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from amortized_nmt.errors import ExpectedError
from amortized_nmt.progress import log

_POLL_SECONDS = 0.5


def try_lock(path: Path, part: range = range(0)) -> IO[bytes] | None:
    """An open file that holds the lock until it is closed, or None if another process has it.

    With `part`, only those bytes are locked. Closing the file ends all this process's locks on it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab")
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, len(part), part.start)
    except OSError as error:
        file.close()
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return None
        raise ExpectedError(
            f"cannot lock {path} ({error.strerror}): use a file system that has locks"
        ) from None
    return file


@contextmanager
def locked(path: Path, waiting: str) -> Iterator[None]:
    """The file stays afterwards, or a waiting process could lock one that others cannot see."""
    if not (lock := try_lock(path)):
        log.info(waiting)
    while not lock:
        time.sleep(_POLL_SECONDS)
        lock = try_lock(path)
    with lock:
        yield
