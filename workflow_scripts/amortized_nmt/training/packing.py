"""A padded batch's tokens, packed end to end."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.tokens import PAD

_ROW_STEP = 64  # oneDNN compiles and keeps a bf16 product for each number of rows, so few numbers may occur


class Packing:
    """Packed states end in a few rows of filler, which no real token reads and which get no gradient."""

    def __init__(self, tokens: Tensor, heads: int) -> None:
        self.real, self.heads, self.length = tokens != PAD, heads, tokens.shape[1]
        self.starts = functional.pad(self.real.sum(dim=1).cumsum(0), (1, 0))  # (sentences + 1)
        self.count = int(self.starts[-1])
        self._filler = -self.count % _ROW_STEP
        self._rows = functional.pad(self.real.flatten().nonzero()[:, 0], (0, self._filler))

    def picked(self, padded: Tensor) -> Tensor:
        """(sentences, length, ...) -> (tokens, ...)"""
        return padded.flatten(0, 1).index_select(0, self._rows)

    @cached_property
    def _padded_from(self) -> Tensor:
        # Padding reads some real token, and is then masked as a key or dropped as a query.
        token_at = (self.real.flatten().cumsum(0) - 1).clamp(min=0).view(-1, 1, self.length)
        return (token_at * self.heads + torch.arange(self.heads)[:, None]).flatten()

    def _rows_by_head(self, where: Tensor) -> Tensor:
        places = torch.arange(len(self._padded_from)).view(-1, self.heads, self.length).transpose(1, 2)
        return places[where].flatten()

    @cached_property
    def _packed_from(self) -> Tensor:
        return functional.pad(self._rows_by_head(self.real), (0, self._filler * self.heads))

    @cached_property
    def padding_rows(self) -> Tensor:
        """Of `padded` states, with their first two dimensions flattened."""
        return self._rows_by_head(~self.real)

    def padded(self, states: Tensor) -> Tensor:
        """(tokens, width) -> (sentences × heads, length, head size), in one gather."""
        size = states.shape[1] // self.heads
        return states.reshape(-1, size).index_select(0, self._padded_from).view(-1, self.length, size)

    def packed(self, states: Tensor) -> Tensor:
        """The inverse of `padded`."""
        rows = states.flatten(0, 1).index_select(0, self._packed_from).view(-1, self.heads * states.shape[2])
        rows[self.count :] = 0
        return rows

    @cached_property
    def padding_mask(self) -> Tensor:
        """To add to scores of (sentences × heads, queries, keys)."""
        return torch.where(self.real, 0.0, -torch.inf).repeat_interleave(self.heads, dim=0)[:, None]

    @cached_property
    def causal_mask(self) -> Tensor:
        """It hides padding too, since a causal batch is padded on the right."""
        return torch.full((self.length, self.length), -torch.inf).triu(1)
