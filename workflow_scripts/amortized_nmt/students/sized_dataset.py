"""A list as a dataset, which fairseq sorts by length, batches by tokens and shuffles."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy
from fairseq.data import FairseqDataset

Item = TypeVar("Item")


class SizedDataset(FairseqDataset, Generic[Item]):
    """A subclass adds `collater`."""

    def __init__(self, items: Sequence[Item], sizes: numpy.ndarray) -> None:
        """`sizes` is (items, 2): the tokens of the source and of the output, with EOS."""
        self.items, self.sizes = items, sizes

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[int, Item]:
        return index, self.items[index]

    def num_tokens_vec(self, indices: numpy.ndarray) -> numpy.ndarray:
        return self.sizes[indices].max(axis=1)

    def ordered_indices(self) -> numpy.ndarray:
        return numpy.lexsort((self.sizes[:, 1], self.sizes.max(axis=1)))

    def filter_indices_by_size(
        self, indices: numpy.ndarray, max_sizes: Any
    ) -> tuple[numpy.ndarray, list[int]]:
        """The settings leave room for the longest output, so none is dropped."""
        return indices, []
