"""Attention between packed sentences and its gradient, in the kernels of search/c/attention_gradient.h."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from amortized_nmt.search.kernels import KERNELS, struct
from amortized_nmt.training.packing import Packing


def fits_kernels(head_size: int) -> bool:
    return KERNELS is not None and head_size % KERNELS.lanes == 0


def split_parts(joined: Sequence[Tensor]) -> list[Tensor]:
    """The queries, keys and values, as views."""
    width = sum(each.shape[1] for each in joined) // 3
    return [part for each in joined for part in each.split(width, dim=1)]


def _columns(parts: Sequence[Tensor]) -> list[Tensor | int]:
    """C's `Columns`."""
    assert all(each.stride(1) == 1 and each.dtype == parts[0].dtype for each in parts)
    assert parts[0].dtype in (torch.float32, torch.bfloat16)
    return [field for each in parts for field in (each, each.stride(0))]


def _run(
    kernel: str, own: Packing, read: Packing, causal: bool, given: list[Tensor], made: list[Tensor]
) -> None:
    """`given` is the queries, keys and values. `made` is the output, or its gradient and then theirs."""
    assert KERNELS and len(own.starts) == len(read.starts) and (own is read or not causal)
    assert len(given[0]) >= own.count and len(given[1]) >= read.count and made[0].dtype == given[0].dtype
    size, is_bf16 = given[0].shape[1] // own.heads, given[0].dtype == torch.bfloat16
    queries, keys = (each.length + -each.length % KERNELS.lanes for each in (own, read))
    span = 2 * (queries + keys) * size + (queries + 1) * keys  # floats of one `Head`
    attention = struct(
        *_columns(given), own.starts, read.starts, len(own.real), own.heads, size, causal, is_bf16
    )
    columns, scratch = struct(*_columns(made)), torch.empty(torch.get_num_threads() * span)
    KERNELS.call(kernel, ctypes.addressof(attention), ctypes.addressof(columns), scratch, span)


class CompiledAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Packing, read: Packing, causal: bool, *joined: Tensor) -> Tensor:
        context.save_for_backward(*joined)
        context.form, parts = (own, read, causal), split_parts(joined)
        out = parts[0].new_empty(parts[0].shape)
        out[own.count :] = 0
        _run("packed_attention", own, read, causal, parts, [out])
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (own, read, causal), joined = context.form, context.saved_tensors
        gradients = [torch.empty_like(each) for each in joined]
        for each, packing in zip(gradients, (own, read), strict=False):
            each[packing.count :] = 0
        made = [gradient.contiguous(), *split_parts(gradients)]
        _run("packed_attention_gradient", own, read, causal, split_parts(joined), made)
        return None, None, None, *gradients
