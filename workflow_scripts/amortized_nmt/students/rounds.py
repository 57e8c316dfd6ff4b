"""The data of `rl`: each round's sources, and the last few rounds as batches."""

import random
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy
import torch
from torch.nn.utils.rnn import pad_sequence

from amortized_nmt.search.batching import pad
from amortized_nmt.students.advantages import Advantages
from amortized_nmt.students.sized_dataset import SizedDataset
from amortized_nmt.tokens import PAD, Tokens
from amortized_nmt.training.task import Batch


def draw_sources(texts: Sequence[Any], count: int, draws: random.Random) -> list[Tokens]:
    """From fairseq's datasets, as if they were one. None comes twice before all have come once."""
    starts = [0, *accumulate(map(len, texts))]
    whole, rest = divmod(count, starts[-1])
    sources = []
    for line in [*(list(range(starts[-1])) * whole if whole else []), *draws.sample(range(starts[-1]), rest)]:
        text = bisect_right(starts, line) - 1
        sources.append(texts[text][line - starts[text]][:-1].tolist())
    return sources


class AdvantageBatches(SizedDataset[Advantages]):
    def __init__(self, items: list[Advantages]) -> None:
        super().__init__(items, numpy.array([(len(each.source) + 1, len(each.options)) for each in items]))

    def collater(self, rows: list[tuple[int, Advantages]]) -> Batch:
        indices, items = zip(*rows, strict=True)
        options = pad_sequence([each.options for each in items], batch_first=True, padding_value=PAD).long()
        return {
            "id": torch.tensor(indices),
            "sources": pad([each.source for each in items], torch.device("cpu")),
            "target": options[..., 0].contiguous(),
            "options": options,
            "gains": pad_sequence([each.gains for each in items], batch_first=True),
        }


def packed(items: Sequence[Advantages]) -> dict[str, Any]:
    """For a checkpoint or another process, which are slow with many small tensors."""
    return {
        "sources": [each.source for each in items],
        "lengths": [len(each.options) for each in items],
        "options": torch.cat([each.options for each in items]),
        "gains": torch.cat([each.gains for each in items]),
    }


def unpacked(state: dict[str, Any]) -> list[Advantages]:
    tables = (state[name].split(state["lengths"]) for name in ("options", "gains"))
    return list(map(Advantages, state["sources"], *tables))
