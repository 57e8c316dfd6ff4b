"""The products of linear layers. In fp32 the large ones run on tensor cores, with no loss of precision.

Each operand is its nearest TF32 number plus a remainder. Of the four products of such parts, that of the two
remainders is below fp32's rounding.
"""

from collections.abc import Iterable

import torch
import triton
import triton.language as tl
from torch import Tensor

from amortized_nmt.search.sublayers import Projection

_ROWS, _COLUMNS, _DEPTH, _WARPS, _STAGES = 128, 128, 32, 8, 3
_LEAST_BLOCKS = 64  # fewer leave most of a GPU idle
_MODE = 2


@triton.jit(do_not_specialize=["rows", "relu", "adds"])
def _split_product(
    inputs, heads, rests, halves, bias, out, rows, outputs, width, relu, adds,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, MODE: tl.constexpr,
):  # fmt: skip
    """With `adds`, onto `out` and without the bias."""
    program, parts = tl.program_id(0), outputs // COLUMNS
    own = (program // parts).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = program % parts * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    left = inputs + tl.minimum(own, rows - 1) * width + tl.arange(0, DEPTH)[None, :]
    right = columns * width + tl.arange(0, DEPTH)[:, None]
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for done in range(0, width, DEPTH):
        whole, weights = tl.load(left + done), tl.load(heads + right + done)
        head = ((whole.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
        if MODE == 2:
            part = tl.dot(whole - head, weights, input_precision="tf32")
            part = tl.dot(head, tl.load(rests + right + done), part, input_precision="tf32")
        else:
            part = tl.dot((whole - head).to(tl.bfloat16), tl.load(halves + right + done))
            part = tl.dot(whole.to(tl.bfloat16), tl.load(rests + right + done), part)
        # A tensor core truncates its sums, so it gets only short ones. A plain + would be fused into it.
        sums = tl.fma(tl.dot(head, weights, part, input_precision="tf32"), 1.0, sums)
    places, real = out + own * outputs + columns, own < rows
    if adds != 0:
        sums += tl.load(places, real, 0.0)
    else:
        sums += tl.load(bias + columns)
    tl.store(places, tl.where((relu != 0) & (sums < 0), 0.0, sums), real)


def _parts(weight: Tensor) -> tuple[Tensor, ...]:
    heads = ((weight.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
    rests = weight - heads
    return (heads, rests, rests) if _MODE == 2 else (heads, rests.bfloat16(), heads.bfloat16())


class Products:
    """Of contiguous (rows, inputs), without a projection's norm."""

    def __init__(self, layers: Iterable[Projection]) -> None:
        """Weights are split now, so that a memory budget counts their parts."""
        self._parts = {
            layer: _parts(layer.weight)
            for layer in layers
            if layer.weight.dtype == torch.float32
            if not (layer.weight.shape[0] % _COLUMNS or layer.weight.shape[1] % _DEPTH)
        }

    def project(self, layer: Projection, inputs: Tensor, relu: bool = False) -> Tensor:
        if self._splits(layer, inputs):
            return self._run(layer, inputs, inputs.new_empty(len(inputs), len(layer.bias)), relu, adds=False)
        return (torch._addmm_activation if relu else torch.addmm)(layer.bias, inputs, layer.weight.T)

    def add_unbiased(self, layer: Projection, inputs: Tensor, onto: Tensor) -> None:
        if self._splits(layer, inputs):
            self._run(layer, inputs, onto, relu=False, adds=True)
        else:
            onto.addmm_(inputs, layer.weight.T)

    def _splits(self, layer: Projection, inputs: Tensor) -> bool:
        return layer in self._parts and len(inputs) * len(layer.bias) >= _LEAST_BLOCKS * _ROWS * _COLUMNS

    def _run(self, layer: Projection, inputs: Tensor, out: Tensor, relu: bool, adds: bool) -> Tensor:
        assert inputs.is_contiguous() and out.is_contiguous()
        rows, (outputs, width) = inputs.shape[0], layer.weight.shape
        _split_product[(-(-rows // _ROWS) * (outputs // _COLUMNS),)](
            inputs, *self._parts[layer], layer.bias, out, rows, outputs, width, int(relu), int(adds),
            _ROWS, _COLUMNS, _DEPTH, _MODE, num_warps=_WARPS, num_stages=_STAGES,
        )  # fmt: skip
        return out
