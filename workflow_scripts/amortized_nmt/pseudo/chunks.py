"""Work through a file in chunks, each saved as it is finished."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from amortized_nmt.corpus.text import chunks
from amortized_nmt.progress import Progress, log
from amortized_nmt.stored.atomic import publishing

Line = TypeVar("Line")


def finish_chunks(
    folder: Path, lines: Iterable[Line], total: int, size: int, work: Callable[[list[Line], int], bytes]
) -> Iterator[bytes]:
    """Do the chunks that `folder` lacks, and return them all. `work` also gets its first line's number."""
    # A chunk is named after its last line, so a resumed job may use another chunk size.
    ends = sorted(int(file.stem) for file in folder.glob("*.chunk"))
    progress = Progress("sentences", total, done=max(ends, default=0))
    if ends:
        log.info(f"resuming after line {progress.done:,}")
    for chunk in chunks(islice(lines, progress.done, None), size):
        packed = work(chunk, progress.done + 1)
        ends.append(progress.done + len(chunk))
        with publishing(folder / f"{ends[-1]}.chunk") as draft:
            draft.write_bytes(packed)
        progress.advance(len(chunk))
    return ((folder / f"{end}.chunk").read_bytes() for end in ends)
