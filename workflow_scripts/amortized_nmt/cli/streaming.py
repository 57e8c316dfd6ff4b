"""Lines in batches, without waiting for lines that have not come yet."""

import queue
import threading
from collections.abc import Iterator

_FIRST_BATCH = 8
_GROWTH = 4


def as_they_come(lines: Iterator[str], most: int) -> Iterator[list[str]]:
    """Each batch is what has arrived. They start small, so that the first answer is quick.

    The lines before a bad one are all given before its error.
    """
    arrived: queue.Queue[str | Exception | None] = queue.Queue(most)

    def read() -> None:
        try:
            for line in lines:
                arrived.put(line)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    size = _FIRST_BATCH
    while True:
        batch, item = [], arrived.get()
        while isinstance(item, str):
            batch.append(item)
            if len(batch) >= min(size, most) or arrived.empty():
                break
            item = arrived.get()
        if batch:
            yield batch
        if isinstance(item, Exception):
            raise item
        if item is None:
            return
        size = min(size * _GROWTH, most)
