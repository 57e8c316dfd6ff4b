"""The last few rounds of `rl`, as batches and in a checkpoint."""

from typing import Any

import numpy
import torch

from amortized_nmt.search.ragged import Ragged
from amortized_nmt.students.advantages import Advantages
from amortized_nmt.students.sized_dataset import SizedDataset
from amortized_nmt.tokens import PAD
from amortized_nmt.training.task import Batch


class AdvantageBatches(SizedDataset[int]):
    def __init__(self, tables: Advantages) -> None:
        sizes = torch.stack([tables.source_lengths + 1, tables.lengths], dim=1)
        super().__init__(range(len(sizes)), numpy.array(sizes.numpy()))
        self._tables, self._sources = tables, Ragged.of_runs(tables.source_tokens, tables.source_lengths)
        self._starts = tables.lengths.cumsum(dim=0) - tables.lengths

    def collater(self, rows: list[tuple[int, int]]) -> Batch:
        indices = torch.tensor([index for index, _ in rows])
        lengths = self._tables.lengths[indices, None]
        columns = torch.arange(int(lengths.max()))
        steps = self._starts[indices, None] + torch.minimum(columns, lengths - 1)
        beyond = (columns >= lengths)[..., None]
        options = self._tables.options[steps].long().masked_fill_(beyond, PAD)
        return {
            "id": indices,
            "sources": self._sources.take(indices).padded(),
            "target": options[..., 0].contiguous(),
            "options": options,
            "gains": self._tables.gains[steps].masked_fill_(beyond, 0),
            "weights": self._tables.weights[steps].masked_fill_(beyond[..., 0], 0),
        }


def stored_round(state: dict[str, Any]) -> Advantages:
    """From `Advantages._asdict`. Earlier releases have no weights, and the first has lists."""
    state = {"weights": torch.ones(len(state["gains"]))} | state
    if "sources" in state:
        sources = Ragged.of(state["sources"], torch.device("cpu"))
        state["source_tokens"], state["source_lengths"] = sources.end_to_end().int(), sources.lengths
    return Advantages(*(torch.as_tensor(state[name]).cpu() for name in Advantages._fields))
