"""Batches sorted by length and sized by tokens, split when they run out of memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar, cast

import torch
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.tokens import EOS, Tokens

Result = TypeVar("Result")
Batch = TypeVar("Batch", bound=Sequence[int])


def default_batch_tokens(device: torch.device) -> int:
    """Padded source tokens in a batch, counted once for each beam."""
    return 2**14 if device.type == "cpu" else 2**19


def pad(sentences: Sequence[Tokens], device: torch.device) -> Tensor:
    """(sentences, longest + 1): each sentence, EOS, then PAD."""
    return Ragged.of(sentences, torch.device("cpu")).padded().to(device)


def unpad(padded: Tensor) -> list[Tokens]:
    return [row[: row.index(EOS)] for row in padded.tolist()]


def run_in_batches(
    run: Callable[[list[int]], Sequence[Result]],
    sizes: Sequence[int],
    batch_tokens: int,
    order: Sequence[int] | None = None,
    most: Callable[[int], float] = lambda size: math.inf,
) -> list[Result]:
    """Call `run` on lists of indices, and return its results in the order of `sizes`.

    Items are taken in `order`, by default from the largest, so that a lack of memory shows early.
    `most` gives how many items of a size fit in memory.
    """
    if order is None:
        order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    results: dict[int, Result] = {}
    with torch.inference_mode():
        for batch in _batches(order, sizes, cache(lambda size: min(batch_tokens // size, most(size)))):
            results.update(zip(batch, _run_or_split(run, batch), strict=True))
    return [results[index] for index in range(len(sizes))]


def run_in_slices(run: Callable[[slice], None], sizes: Tensor, batch_tokens: int) -> None:
    """The same for items that are already in order, with no Python for each. `sizes` is on the CPU."""

    def run_range(batch: range) -> list[None]:
        run(slice(batch.start, batch.stop))
        return []

    start = 0
    with torch.inference_mode():
        while start < len(sizes):
            largest = sizes[start : start + batch_tokens // int(sizes[start])].cummax(dim=0).values
            count = max(1, int((largest * torch.arange(1, len(largest) + 1) <= batch_tokens).sum()))
            _run_or_split(run_range, range(start, start + count))
            start += count


def _batches(order: Sequence[int], sizes: Sequence[int], room: Callable[[int], float]) -> Iterator[list[int]]:
    batch: list[int] = []
    largest = 0
    for index in order:
        if len(batch) + 1 > room(max(largest, sizes[index])) and batch:  # asked of a lone item too, to warn
            yield batch
            batch, largest = [], 0
        batch.append(index)
        largest = max(largest, sizes[index])
    if batch:
        yield batch


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def _run_or_split(run: Callable[[Batch], Sequence[Result]], batch: Batch) -> Sequence[Result]:
    try:
        return run(batch)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    # Outside the handler, whose traceback would keep the failed batch's tensors alive.
    if len(batch) == 1:
        raise ExpectedError(
            "one sentence alone does not fit in memory: use a narrower beam or a larger device"
        )
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [result for half in halves for result in _run_or_split(run, cast(Batch, half))]
