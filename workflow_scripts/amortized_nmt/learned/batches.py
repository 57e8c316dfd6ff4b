"""Run a model over inputs of similar length at a time."""

from collections.abc import Callable

import torch

from amortized_nmt.progress import Progress

BATCH_TOKENS = 2048


def in_batches(run: Callable[[list[int]], torch.Tensor], lengths: list[int], unit: str) -> torch.Tensor:
    """`run` takes the indices of a batch and gives a row for each. The rows return in the inputs' order."""
    # The longest go first, so that a lack of memory shows at once.
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    progress = Progress(unit, len(order))
    rows = []
    while (start := progress.done) < len(order):
        batch = order[start : start + max(1, BATCH_TOKENS // lengths[order[start]])]
        rows.append(run(batch).cpu())
        progress.advance(len(batch))
    return torch.cat(rows)[torch.tensor(order).argsort()]
