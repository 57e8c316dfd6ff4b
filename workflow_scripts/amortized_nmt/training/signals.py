"""URG, which is SLURM's warning, and USR1 ask for a checkpoint. TERM asks for one, and then to stop."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass


@dataclass
class Requests:
    save: bool = False
    stop: bool = False


REQUESTS = Requests()
"""Set by the handler, and acted on between updates."""


@contextmanager
def listening() -> Iterator[None]:
    def handle(number: int, _: object) -> None:
        REQUESTS.stop |= number == signal.SIGTERM
        REQUESTS.save = True
        for child in multiprocessing.active_children():  # with several devices, they do the training
            with suppress(ProcessLookupError):
                os.kill(child.pid or os.getpid(), number)

    REQUESTS.save = REQUESTS.stop = False
    earlier = {
        number: signal.signal(number, handle) for number in (signal.SIGURG, signal.SIGUSR1, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
