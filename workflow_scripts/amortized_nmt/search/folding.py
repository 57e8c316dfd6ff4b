"""Attention to one source, with that source's keys and values multiplied into the weights.

A query meets the keys as (x · Wq) · Kᵀ, which is x · (Wq · Kᵀ), and the values meet the output's weights
likewise. Both products then have heads × tokens columns in place of the width, for each beam at each step.
"""

import torch
from torch import Tensor

from amortized_nmt.search.kernels import Kernels
from amortized_nmt.search.sublayers import Sublayer

LEAST_BEAM = 20  # with fewer rows, a product waits for its weights, which no other sentence shares
LEAST_WIDTH = 512  # in a narrower model, the calls for each sentence cost more than they save


def longest_folded(width: int, heads: int) -> int:
    """In tokens. A longer source would save less than half."""
    return width // (2 * heads)


class FoldedAttention:
    def __init__(
        self, kernels: Kernels, attention: Sublayer, weights: tuple[Tensor, Tensor], keys_values: Tensor
    ) -> None:
        """`weights` are those of `by_head`, and `keys_values` is (tokens, 2 * width)."""
        (queries, outputs), enter = weights, attention.enter
        self._kernels, self._post_norm, self.heads = kernels, attention.post_norm, len(queries)
        keys, values = keys_values.unflatten(1, (2, self.heads, -1)).permute(1, 2, 0, 3)
        keys = keys * keys.shape[2] ** -0.5
        bias = (keys * enter.bias.view(self.heads, 1, -1)).sum(dim=2).flatten()
        self.scores = kernels.pack((keys @ queries).flatten(0, 1), bias, norm=enter.norm and enter.norm[:2])
        self._outputs = kernels.pack((values @ outputs).flatten(0, 1).T, attention.leave.bias)

    def attend(self, states: Tensor) -> None:
        """The whole sublayer, in place. `states` is (beams, width)."""
        scores = self._kernels.linear(states, self.scores).unflatten(1, (self.heads, -1))
        self._kernels.linear(torch.softmax(scores, dim=2).flatten(1), self._outputs, onto=states)
        if self._post_norm:
            states.copy_(self._post_norm.normalise(states))


def by_head(attention: Sublayer, heads: int) -> tuple[Tensor, Tensor]:
    """The weights of the queries and of the output, each (heads, width / heads, width)."""
    queries, outputs = attention.enter.packed.weight(), attention.leave.packed.weight().T.contiguous()
    return queries.unflatten(0, (heads, -1)), outputs.unflatten(0, (heads, -1))
