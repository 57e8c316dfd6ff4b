"""Dropout on a processor. Its mask comes from raw random bits, which cost far less than `bernoulli_`."""

from typing import Any

import numpy
import torch
from fairseq.modules.fairseq_dropout import FairseqDropout
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from amortized_nmt.search.kernels import KERNELS

_LEVELS = 2**16


def _masked(states: Tensor, levels: Tensor, lowest: int, dtype: torch.dtype, onto: Tensor | None) -> Tensor:
    """Keeps the states whose level is at least `lowest`. The sum with `onto` is in fp32, as it must be."""
    gain, numbers = torch.tensor(_LEVELS / (_LEVELS - lowest)), states.numel()
    if not KERNELS or numbers % KERNELS.lanes or not {states.dtype, dtype} <= {torch.float32, torch.bfloat16}:
        dropped = states * (torch.from_numpy(levels.numpy() >= lowest).view(states.shape) * gain)
        return (dropped if onto is None else dropped.add_(onto)).to(dtype)
    assert onto is None or (onto.shape, onto.dtype) == (states.shape, torch.float32)
    out, onto = torch.empty(states.shape, dtype=dtype), None if onto is None else onto.contiguous()
    given = states.contiguous(), states.dtype == torch.bfloat16, levels, lowest, gain, onto
    KERNELS.call("dropout", *given, out, dtype == torch.bfloat16, numbers)
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, onto: Tensor | None, lowest: int) -> Tensor:
        # Seeded from torch, which fairseq seeds for each update: a resumed run draws the same masks.
        bits: Any = numpy.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-states.numel() // 4))
        levels = torch.from_numpy(bits.view(numpy.uint16)[: states.numel()])
        context.save_for_backward(levels)
        context.lowest, context.dtype = lowest, states.dtype
        return _masked(states, levels, lowest, states.dtype if onto is None else onto.dtype, onto)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_states = _masked(gradient, context.saved_tensors[0], context.lowest, context.dtype, None)
        return of_states, gradient if context.needs_input_grad[1] else None, None


class BitsDropout(FairseqDropout):
    def forward(self, states: Tensor, inplace: bool = False, onto: Tensor | None = None) -> Tensor:
        """With `onto`, gives its sum with what is left of the states."""
        dropped_levels = min(round(self.p * _LEVELS), _LEVELS - 1)
        if self.training and dropped_levels:
            return _Dropout.apply(states, onto, dropped_levels)
        return states if onto is None else onto + states


def use_random_bits(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is FairseqDropout:
            module.__class__ = BitsDropout
