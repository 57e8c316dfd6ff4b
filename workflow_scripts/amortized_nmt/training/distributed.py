"""Several devices of one machine, a process each, making the updates that one device would."""

import logging
import logging.handlers
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import torch
from torch import Tensor, distributed, multiprocessing

from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.process import prepare_process
from amortized_nmt.progress import log
from amortized_nmt.training import signals
from amortized_nmt.training.splitting import take_rows


class Sentences(Protocol):
    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self: ...

    def take(self, rows: Tensor) -> Self: ...


Item = TypeVar("Item")
Result = TypeVar("Result")
Made = TypeVar("Made", bound=Sentences)

_LONGEST_WAIT = timedelta(hours=6)  # the other processes wait while the first validates


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def run_on_devices(work: Callable[[], None], device: torch.device, count: int) -> None:
    """Call `work` in `count` processes. If one fails, all stop."""
    if device.type == "cuda" and count > torch.cuda.device_count():
        raise UserError(
            f"resources.training_devices is {count}, but torch finds {torch.cuda.device_count()} GPUs"
        )
    if count == 1:
        return work()
    context = multiprocessing.get_context("spawn")
    records, errors = context.Queue(), context.SimpleQueue()
    listener = logging.handlers.QueueListener(records, _Relay())
    listener.start()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            shared = (
                work,
                device.type,
                count,
                torch.get_num_threads(),
                Path(scratch, "meeting"),
                records,
                errors,
            )
            multiprocessing.spawn(_process, shared, count)
    except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException) as failure:
        if not errors.empty():
            raise errors.get() from None
        raise ExpectedError(f"a training process failed: {failure}") from None
    finally:
        listener.stop()


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger(record.name).handle(record)


def _process(
    number: int,
    work: Callable[[], None],
    kind: str,
    count: int,
    threads: int,
    meeting: Path,
    records: Any,
    errors: Any,
) -> None:
    prepare_process(None)
    torch.set_num_threads(max(1, threads // count))
    handler = logging.handlers.QueueHandler(records) if number == 0 else logging.NullHandler()
    logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(message)s", force=True)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all processes are on this machine
    if kind == "cuda":
        torch.cuda.set_device(number)
    backend = "nccl" if kind == "cuda" else "gloo"
    distributed.init_process_group(backend, f"file://{meeting}", _LONGEST_WAIT, count, number)
    log.info(f"training in {count} processes, on {backend}")
    try:
        with signals.listening():
            work()
    except (ExpectedError, OSError) as error:
        errors.put(error)
        sys.exit(1)
    distributed.barrier()
    distributed.destroy_process_group()


def own_share(batches: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """This process's part of an update: whole batches as far as they divide evenly, then rows."""
    groups = math.gcd(len(batches), world_size())
    rows = slice(rank() // groups, None, world_size() // groups)
    if rows.step == 1:
        return batches[rank() % groups :: groups]
    shares = [take_rows(each, rows) for each in batches[rank() % groups :: groups]]
    # To fairseq's trainer, an empty batch is one that gives no gradient.
    return [share for share in shares if share["nsentences"]] or [{}]


def in_parallel(work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
    """Each process works on a run of the items, and all get all the results, in order."""
    start, end = (len(items) * number // world_size() for number in (rank(), rank() + 1))
    parts: list[Any] = [work(items[start:end])] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(parts, parts[0])
    return list(chain.from_iterable(parts))


def in_turn(work: Callable[[Tensor], Made], count: int) -> Made:
    """`work` of `count` rows, dealt out like cards, so that each process gets long and short sentences."""
    shares = [torch.arange(first, count, world_size()) for first in range(min(world_size(), count))]
    parts = in_parallel(lambda own: list(map(work, own)), shares)
    return parts[0].joined(parts).take(torch.cat(shares).argsort())


def least(number: int, device: torch.device) -> int:
    """The least of all the processes' numbers."""
    if world_size() == 1:
        return number
    shared = torch.tensor(number, device=device)
    distributed.all_reduce(shared, distributed.ReduceOp.MIN)
    return int(shared)


def from_first(work: Callable[[], Result]) -> Result:
    """One process does the work, and all get its result."""
    result: list[Any] = [work() if rank() == 0 else None]
    if world_size() > 1:
        distributed.broadcast_object_list(result)
    return result[0]
