"""Progress as whole lines, which stay readable in logs and when jobs share a terminal."""

import logging
import time
from datetime import timedelta

log = logging.getLogger("amortized_nmt")


class Progress:
    """Logs how far a task has come, at most once in `interval` seconds."""

    def __init__(self, unit: str, total: int | None, done: int = 0, interval: float = 30) -> None:
        self.unit, self.total, self.interval = unit, total, interval
        self.done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        if now - self._last_line < self.interval or self.done == self._done_at_start:
            return
        self._last_line = now
        rate = (self.done - self._done_at_start) / (now - self._started)
        if self.total is None:
            log.info(f"{self.done:,} {self.unit}, {rate:,.1f} a second")
        else:
            left = timedelta(seconds=round((self.total - self.done) / rate))
            log.info(f"{self.done:,} of {self.total:,} {self.unit}, {rate:,.1f} a second, {left} left")
