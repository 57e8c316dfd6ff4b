"""Attention between sentences whose tokens are packed end to end, with its gradient written out."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.tokens import PAD

_ROW_STEP = 64  # oneDNN compiles and keeps a bf16 product for each number of rows, so few numbers may occur


class Packing:
    """Where a padded batch has its tokens. One gather both pads the states and parts their heads.

    Packed states end in a few rows of filler, which no real token reads and which get no gradient.
    """

    def __init__(self, tokens: Tensor, heads: int) -> None:
        self.real, self.heads = tokens != PAD, heads
        sentences, self.length = tokens.shape
        # Padding reads some real token, and is then masked as a key or dropped as a query.
        token_at = (self.real.flatten().cumsum(0) - 1).clamp(min=0).view(sentences, 1, self.length)
        self._padded_from = (token_at * heads + torch.arange(heads)[:, None]).flatten()
        places = torch.arange(len(self._padded_from)).view(sentences, heads, self.length).transpose(1, 2)
        self._packed_from, self.padding_rows = places[self.real].flatten(), places[~self.real].flatten()
        self._count = int(self.real.sum())
        filler = -self._count % _ROW_STEP
        self._packed_from = functional.pad(self._packed_from, (0, filler * heads))
        self._rows = functional.pad(self.real.flatten().nonzero()[:, 0], (0, filler))

    def picked(self, padded: Tensor) -> Tensor:
        """(sentences, length, ...) -> (tokens, ...)"""
        return padded.flatten(0, 1).index_select(0, self._rows)

    def padded(self, states: Tensor) -> Tensor:
        """(tokens, width) -> (sentences × heads, length, head size)"""
        size = states.shape[1] // self.heads
        return states.reshape(-1, size).index_select(0, self._padded_from).view(-1, self.length, size)

    def packed(self, states: Tensor) -> Tensor:
        """The inverse of `padded`."""
        rows = states.flatten(0, 1).index_select(0, self._packed_from).view(-1, self.heads * states.shape[2])
        rows[self._count :] = 0
        return rows

    def key_mask(self, causal: bool = False) -> Tensor:
        """To add to scores of (sentences × heads, queries, keys). A causal batch is padded on the right."""
        if causal:
            return torch.full((self.length, self.length), -torch.inf).triu(1)
        return torch.where(self.real, 0.0, -torch.inf).repeat_interleave(self.heads, dim=0)[:, None]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys: Tensor, values: Tensor, own: Packing, read: Packing, mask: Tensor
    ) -> Tensor:
        queries, keys, values = own.padded(queries), read.padded(keys), read.padded(values)
        context.scale, context.packings = queries.shape[2] ** -0.5, (own, read)
        weights = torch.baddbmm(mask, queries, keys.mT, alpha=context.scale).softmax(dim=2)
        context.save_for_backward(queries, keys, values, weights)
        return own.packed(weights @ values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (queries, keys, values, weights), (own, read) = context.saved_tensors, context.packings
        gradient = own.padded(gradient)
        gradient.flatten(0, 1).index_fill_(0, own.padding_rows, 0)
        of_scores = torch._softmax_backward_data(gradient @ values.mT, weights, 2, weights.dtype)
        of_scores *= context.scale
        of_queries = own.packed(of_scores @ keys)
        of_keys, of_values = read.packed(of_scores.mT @ queries), read.packed(weights.mT @ gradient)
        return of_queries, of_keys, of_values, None, None, None


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, own: Packing, read: Packing, mask: Tensor
) -> Tensor:
    """All are (tokens, width): queries packed as `own`, keys and values as `read`. Always in fp32."""
    with torch.autocast("cpu", enabled=False):
        return _Attention.apply(queries.float(), keys.float(), values.float(), own, read, mask)
