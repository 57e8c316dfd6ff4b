"""Work on a batch's real tokens, as rows. A GPU keeps rows for padding too: to drop them, it must wait."""

from typing import Any

import torch
from torch import Tensor

from amortized_nmt.tokens import PAD
from amortized_nmt.training.likelihood import packed_rows
from amortized_nmt.training.padded import padded_states


def _keeps_padding(tensor: Tensor) -> bool:
    return not tensor.is_cpu


def rows_of(padded: Tensor, real: Tensor) -> Tensor:
    """(sentences, length, ...) -> (rows, ...)"""
    return padded.flatten(0, 1) if _keeps_padding(real) else padded[real]


def in_place(rows: Tensor, real: Tensor) -> Tensor:
    """The inverse of `rows_of`, with 0 at padding."""
    shape = (*real.shape, *rows.shape[1:])
    if _keeps_padding(real):
        return zero_at_padding(rows, real).view(shape)
    return rows.new_zeros(shape).index_put((real,), rows)


def zero_at_padding(rows: Tensor, real: Tensor) -> Tensor:
    if not _keeps_padding(real):
        return rows
    return torch.where(real.reshape(-1, *[1] * (rows.ndim - 1)), rows, 0)


def state_rows(model: Any, sources: Tensor, prefixes: Tensor, packed: bool = False) -> Tensor:
    """The decoder's last states, (rows, width). `packed` is our faster pass, in place of the model's own."""
    if _keeps_padding(prefixes):
        return padded_states(model, sources, prefixes).flatten(0, 1)
    if packed and prefixes.is_cpu:  # a GPU gets here only as the unpadded reference of its tests
        return packed_rows(model, sources, prefixes)
    return model(sources, (sources != PAD).sum(dim=1), prefixes, features_only=True)[0][prefixes != PAD]
