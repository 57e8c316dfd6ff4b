"""The sublayers of a narrow network in 16 bits, in one kernel before each attention and one after it.

Its products are so small that moving their states takes the time. Here a block of rows stays on the chip.
"""

import triton
import triton.language as tl
from torch import Tensor

from amortized_nmt.search.gpu.layers import Layers, normalised
from amortized_nmt.search.kernels import Keys
from amortized_nmt.search.sublayers import Norm, Projection, Sublayer

_STEP = 64  # outputs at a time
_ENTER, _LEAVE, _FEED = (64, 4, 2), (64, 4, 2), (64, 4, 2)  # rows, warps and stages


@triton.jit(do_not_specialize=["rows"])
def _enter(
    states, out, scale, shift, weight, bias, rows, outputs,
    PRE_NORM: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    own = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)
    values = tl.load(states + own * WIDTH + columns[None, :], own < rows, 0.0)
    if PRE_NORM:
        values = normalised(values.to(tl.float32), scale, shift, WIDTH, WIDTH).to(values.dtype)
    for done in range(0, outputs, STEP):
        made = done + tl.arange(0, STEP)[None, :]
        sums = tl.dot(values, tl.load(weight + made * WIDTH + columns[:, None])) + tl.load(bias + made)
        tl.store(out + own * outputs + made, sums, own < rows)


@triton.jit(do_not_specialize=["rows"])
def _leave(
    states, mixed, weight, bias, scale, shift,
    first, first_bias, second, second_bias, feed_scale, feed_shift, rows, inner,
    FEEDS: tl.constexpr, PRE_NORM: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """The end of an attention, and with FEEDS the whole of the feed-forward sublayer after it."""
    own = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns, depths = tl.arange(0, WIDTH)[None, :], tl.arange(0, WIDTH)[:, None]
    places, real = own * WIDTH + columns, own < rows
    values = tl.load(states + places, real, 0.0).to(tl.float32) + tl.load(bias + columns)
    values = tl.dot(tl.load(mixed + places, real, 0.0), tl.load(weight + columns * WIDTH + depths), values)
    if not PRE_NORM:
        values = normalised(values, scale, shift, WIDTH, WIDTH)
    if FEEDS:
        given = normalised(values, feed_scale, feed_shift, WIDTH, WIDTH) if PRE_NORM else values
        given = given.to(states.dtype.element_ty)
        values += tl.load(second_bias + columns)
        for done in range(0, inner, STEP):
            units = done + tl.arange(0, STEP)
            hidden = tl.dot(given, tl.load(first + units[None, :] * WIDTH + depths))
            hidden += tl.load(first_bias + units[None, :])
            hidden = tl.where(hidden < 0, 0.0, hidden).to(given.dtype)
            values = tl.dot(hidden, tl.load(second + columns * inner + units[:, None]), values)
        if not PRE_NORM:
            values = normalised(values, feed_scale, feed_shift, WIDTH, WIDTH)
    tl.store(states + places, values, real)


def is_narrow(width: int, projections: list[Projection]) -> bool:
    return width in (64, 128) and all(
        each.bias.element_size() == 2 and not len(each.bias) % _STEP for each in projections
    )


def _norm_of(sublayer: Sublayer) -> Norm:
    norm = sublayer.enter.norm or sublayer.post_norm
    assert norm
    return norm


class NarrowLayers(Layers):
    def run(self, states: Tensor, attention: Sublayer, keys: Keys, feed: Sublayer | None) -> Tensor:
        assert states.is_contiguous()
        rows, outputs = states.numel() // self._width, attention.enter.bias.shape[0]
        projected, norm = states.new_empty(rows, outputs), _norm_of(attention)[:2]
        form = attention.post_norm is None, self._width
        block, warps, stages = _ENTER
        _enter[(-(-rows // block),)](
            states, projected, *norm, attention.enter.weight, attention.enter.bias, rows, outputs,
            *form, block, _STEP, num_warps=warps, num_stages=stages,
        )  # fmt: skip
        mixed, last = self._attention.attend(projected, keys, states.shape[1]), feed or attention
        block, warps, stages = _FEED if feed else _LEAVE
        _leave[(-(-rows // block),)](
            states, mixed, attention.leave.weight, attention.leave.bias, *norm,
            last.enter.weight, last.enter.bias, last.leave.weight, last.leave.bias, *_norm_of(last)[:2],
            rows, last.enter.bias.shape[0], feed is not None, *form, block, _STEP,
            num_warps=warps, num_stages=stages,
        )  # fmt: skip
        return states
