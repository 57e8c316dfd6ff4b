"""Whole sublayers: torch's products, with Triton's attention and norms between them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from amortized_nmt.search.gpu.attention import Attention
from amortized_nmt.search.kernels import Keys
from amortized_nmt.search.sublayers import Norm, Sublayer

_FEED_ROWS = 2**18  # the widest states are made for so many tokens at a time


@triton.jit(do_not_specialize=["rows", "bias_first", "bias_stays"])
def _normalise(
    states, out, scale, shift, bias, rows, bias_first, bias_stays,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    own = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    inside = columns < WIDTH
    places, real = own * WIDTH + columns, (own < rows) & inside
    values = tl.load(states + places, real, 0.0).to(tl.float32)
    biased = values + tl.load(bias + columns, inside, 0.0).to(tl.float32)
    values = tl.where(bias_first != 0, biased, values)
    centred = tl.where(inside, values - tl.sum(values, 1, keep_dims=True) / WIDTH, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / WIDTH + 1e-5)
    normal = normal * tl.load(scale + columns, inside, 0.0) + tl.load(shift + columns, inside, 0.0)
    tl.store(states + places, biased, real & (bias_stays != 0))
    tl.store(out + places, normal, real)


class Layers:
    """A product onto the residual cannot add a bias too, so the sublayer's norm does that."""

    def __init__(self, width: int, heads: int, device: torch.device) -> None:
        self._attention, self._width = Attention(width, heads, device), width
        self._columns = triton.next_power_of_2(width)

    def run(self, states: Tensor, attention: Sublayer, keys: Keys, feed: Sublayer | None) -> Tensor:
        """Attention and then any feed-forward sublayer, in place."""
        flat = states.view(-1, self._width)
        projected = torch.addmm(attention.enter.bias, self._enter(attention, flat), attention.enter.weight.T)
        self._leave(attention, self._attention.attend(projected, keys, states.shape[1]), flat)
        del projected
        if feed:
            for block in flat.split(_FEED_ROWS) if flat.shape[0] > _FEED_ROWS else [flat]:
                inner = torch._addmm_activation(
                    feed.enter.bias, self._enter(feed, block), feed.enter.weight.T
                )
                self._leave(feed, inner, block)
        return states

    def normalise(self, states: Tensor, norm: Norm, out: Tensor, bias: Tensor | None = None) -> Tensor:
        """`bias` is added to the states: before the norm if that is in place, and otherwise after it."""
        assert states.is_contiguous()
        rows, block = states.numel() // self._width, max(1, 2048 // self._columns)
        _normalise[(-(-rows // block),)](
            states, out, norm.weight, norm.bias, norm.bias if bias is None else bias, rows,
            int(bias is not None and out is states), int(bias is not None and out is not states),
            self._width, self._columns, block,
        )  # fmt: skip
        return out

    def _enter(self, sublayer: Sublayer, states: Tensor) -> Tensor:
        norm = sublayer.enter.norm
        return self.normalise(states, norm, torch.empty_like(states), sublayer.leave.bias) if norm else states

    def _leave(self, sublayer: Sublayer, mixed: Tensor, states: Tensor) -> None:
        states.addmm_(mixed, sublayer.leave.weight.T)
        if sublayer.post_norm:
            self.normalise(states, sublayer.post_norm, states, sublayer.leave.bias)
