"""Attention to one source, with that source's keys and values multiplied into the weights.

A query meets the keys as (x · Wq) · Kᵀ, which is x · (Wq · Kᵀ), and the values meet the output's weights
likewise. Both products then have heads × tokens columns in place of the width, for each beam at each step.
"""

from torch import Tensor

from amortized_nmt.search.kernels import Kernels, PackedSublayer
from amortized_nmt.search.sublayers import Sublayer

LEAST_BEAM = 20  # with fewer rows, a product waits for its weights, which no other sentence shares
LEAST_TOKENS = 256  # of a batch that a source counts as, for the memory of its weights
LEAST_WIDTH = 512  # in a narrower model, the calls for each sentence cost more than they save


def longest_folded(width: int, heads: int) -> int:
    """In tokens. A longer source would save less than half."""
    return width // (2 * heads)


def fold(
    kernels: Kernels, attention: Sublayer, weights: tuple[Tensor, Tensor], keys_values: Tensor
) -> PackedSublayer:
    """For c/folded.h. `weights` are those of `by_head`, and `keys_values` is (tokens, 2 * width)."""
    (queries, outputs), enter, post_norm = weights, attention.enter, attention.post_norm
    keys, values = keys_values.unflatten(1, (2, len(queries), -1)).permute(1, 2, 0, 3)
    keys = keys * keys.shape[2] ** -0.5
    bias = (keys * enter.bias.view(len(queries), 1, -1)).sum(dim=2).flatten()
    return PackedSublayer(
        kernels.pack((keys @ queries).flatten(0, 1), bias, norm=enter.norm and enter.norm[:2]),
        kernels.pack((values @ outputs).flatten(0, 1).T, attention.leave.bias),
        post_norm and post_norm[:2],
    )


def by_head(attention: Sublayer, heads: int) -> tuple[Tensor, Tensor]:
    """The weights of the queries and of the output, each (heads, width / heads, width)."""
    queries, outputs = attention.enter.packed.weight(), attention.leave.packed.weight().T.contiguous()
    return queries.unflatten(0, (heads, -1)), outputs.unflatten(0, (heads, -1))
