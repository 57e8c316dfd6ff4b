"""The parts of a frozen transformer layer, in the compiled kernels where they fit and otherwise in torch."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.search.kernels import Kernels, PackedSublayer


def usable(kernels: Kernels | None) -> Kernels | None:
    """They have no backward pass."""
    return kernels if torch.is_inference_mode_enabled() else None


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    kernels: Kernels | None

    def normalise(self, states: Tensor) -> Tensor:
        if (kernels := usable(self.kernels)) and len(self.weight) % kernels.lanes == 0:
            return kernels.layer_norm(states, self.weight, self.bias)
        return functional.layer_norm(states, self.weight.shape, self.weight, self.bias)


class Projection:
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        kernels: Kernels | None,
        int8: bool,
        norm: Norm | None = None,
        follows_relu: bool = False,
    ) -> None:
        """`norm` comes before the product."""
        self.bias, self.norm = bias, norm
        self.kernels = kernels if kernels and not (norm and weight.shape[1] % kernels.lanes) else None
        if self.kernels:
            self.packed = self.kernels.pack(weight, bias, int8, norm[:2] if norm else None, follows_relu)
        else:
            self.weight = weight

    @cached_property
    def weight(self) -> Tensor:
        """With the kernels only a backward pass needs it, so a search holds the packed copy alone."""
        return self.packed.weight()

    def project(self, states: Tensor, relu: bool = False) -> Tensor:
        if kernels := usable(self.kernels):
            return kernels.linear(states, self.packed, relu)
        states = self.norm.normalise(states) if self.norm else states
        product = functional.linear(states, self.weight, self.bias)
        return product.relu_() if relu else product

    def add_to(self, residual: Tensor, states: Tensor) -> Tensor:
        """In place, unless a backward pass will read the residual again."""
        if kernels := usable(self.kernels):
            return kernels.linear(states, self.packed, onto=residual.contiguous())
        product = self.project(states)
        return residual.add_(product) if torch.is_inference_mode_enabled() else residual + product


class Sublayer:
    """Attention or feed-forward: `residual + leave(mix(enter(states)))`. A pre-norm is part of `enter`."""

    def __init__(self, enter: Projection, leave: Projection, post_norm: Norm | None) -> None:
        self.enter, self.leave, self.post_norm = enter, leave, post_norm
        if enter.kernels:
            self.packed = PackedSublayer(enter.packed, leave.packed, post_norm[:2] if post_norm else None)

    def queries_and_keys(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Of a self-attention. Each key has its value beside it."""
        projected, width = self.enter.project(states), states.shape[-1]
        return projected[..., :width], projected[..., width:]

    def finish(self, mixed: Tensor, residual: Tensor) -> Tensor:
        states = self.leave.add_to(residual, mixed)
        return self.post_norm.normalise(states) if self.post_norm else states

    def feed(self, states: Tensor) -> Tensor:
        """The whole of a feed-forward one."""
        return self.finish(self.enter.project(states, relu=True), states)
