"""Attention in training: torch's for padded batches, and our own for tokens that are packed end to end."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.attention import SDPBackend, sdpa_kernel

from amortized_nmt.training.compiled_attention import CompiledAttention, fits_kernels, split_parts
from amortized_nmt.training.packing import Packing


def attention_for_training(device: torch.device) -> AbstractContextManager[Any]:
    """The processor's fused attention has a slow backward pass, and cuDNN's makes a plan for each shape."""
    return sdpa_kernel([SDPBackend.MATH, *[SDPBackend.EFFICIENT_ATTENTION] * (device.type == "cuda")])


class _Attention(torch.autograd.Function):
    """Where the kernels do not fit. The gradient is written out, since that of a gather is slow."""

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
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (queries, keys, values, weights), (own, read) = context.saved_tensors, context.packings
        gradient = own.padded(gradient)
        gradient.flatten(0, 1).index_fill_(0, own.padding_rows, 0)
        of_scores = torch._softmax_backward_data(gradient @ values.mT, weights, 2, weights.dtype)
        of_scores *= context.scale
        of_queries = own.packed(of_scores @ keys)
        of_keys, of_values = read.packed(of_scores.mT @ queries), read.packed(weights.mT @ gradient)
        return of_queries, of_keys, of_values, None, None, None


def attend(joined: Sequence[Tensor], own: Packing, read: Packing, causal: bool = False) -> Tensor:
    """`joined` has the queries, keys and values side by side, in one tensor or with the queries apart.

    Queries are packed as `own`, and the others as `read`. The arithmetic is in fp32.
    """
    parts = split_parts(joined)
    if fits_kernels(parts[0].shape[1] // own.heads):
        return CompiledAttention.apply(own, read, causal, *joined)
    mask = read.causal_mask if causal else read.padding_mask
    with torch.autocast("cpu", enabled=False):
        return _Attention.apply(*(part.float() for part in parts), own, read, mask)
