"""Make an update in smaller passes when one runs out of memory."""

import gc
from typing import Any

import torch
from fairseq import utils as fairseq_utils
from fairseq.trainer import Trainer

from amortized_nmt.errors import ExpectedError
from amortized_nmt.progress import log
from amortized_nmt.tokens import PAD

Batch = dict[str, Any]


class PassTooLargeError(torch.OutOfMemoryError):
    """From a forward or backward pass: no weight has changed, and no other process has been spoken to."""

    def __init__(self, batch: Batch) -> None:
        super().__init__("a pass does not fit in memory")
        self.rows, self.length = _shape(batch)


def take_rows(batch: Batch, rows: slice) -> Batch:
    part = fairseq_utils.apply_to_sample(lambda tensor: tensor[rows], batch)
    return part | {"nsentences": len(part["id"]), "ntokens": int((part["target"] != PAD).sum())}


def update_within_memory(trainer: Trainer, batches: list[Batch], limit: int) -> tuple[dict[str, Any], int]:
    """What the trainer logs, and a limit on a pass's padded tokens that proved low enough.

    A failed backward pass leaves part of its gradient behind, so the whole update starts again.
    Other processes wait meanwhile: they exchange nothing until all their passes are done.
    """
    while True:
        try:
            passes = [part for batch in batches for part in _split(batch, limit)]
            return trainer.train_step(passes, raise_oom=True), limit
        except PassTooLargeError as error:
            rows, length = error.rows, error.length
        if rows == 1:
            raise ExpectedError(
                f"one sentence of {length:,} tokens does not fit in memory: "
                "use a lower cleaning.max_length, a smaller model or a larger device"
            )
        limit = -(-rows // 2) * length
        log.warning(
            f"warning: a pass of {rows * length:,} tokens ran out of memory. "
            f"From now on, batches are split into passes of at most {limit:,}"
        )
        if trainer.data_parallel_world_size > 1:
            # An error inside fairseq's `no_sync` leaves it on, and gradients would never be shared again.
            trainer.model.module.accumulate_grads = False
        gc.collect()
        torch.cuda.empty_cache()


def _shape(batch: Batch) -> tuple[int, int]:
    """Sentences, and the padded length of the longer side. Not every method's batch has a `net_input`."""
    inputs = [batch["target"], *batch.get("net_input", batch).values()]
    return len(batch["target"]), max(
        each.shape[1] for each in inputs if torch.is_tensor(each) and each.ndim == 2
    )


def _split(batch: Batch, limit: int) -> list[Batch]:
    if not batch:  # this process has no share of the update
        return [batch]
    rows, length = _shape(batch)
    parts = -(-rows // max(1, limit // length))
    return [batch] if parts == 1 else [take_rows(batch, slice(first, None, parts)) for first in range(parts)]
