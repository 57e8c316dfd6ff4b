"""The matrix product that most of a search's time goes into."""

import torch
from torch import Tensor
from torch.nn import functional

ROW_STEP = 8
_FEWEST_ROWS = 64
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def pack(weight: Tensor, rows: int) -> Tensor | None:
    """A copy in oneDNN's own layout, for a weight that is large beside the `rows` that it multiplies."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows) if _suits_onednn(weight) else None


def linear(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    packed: Tensor | None = None,
) -> Tensor:
    """As `functional.linear`. For fp32 torch calls MKL, which is half as fast as oneDNN on AMD processors."""
    rows = states.numel() // states.shape[-1]
    if not (_suits_onednn(states) and rows >= _FEWEST_ROWS and torch.is_inference_mode_enabled()):
        product = functional.linear(states, weight, bias)
        return product.relu_() if relu else product
    # oneDNN compiles and keeps a kernel for each shape, so only a few row counts are used.
    step = max(ROW_STEP, 2 ** (rows.bit_length() - 5))
    flat = _with_rows(states.reshape(rows, -1), rows + -rows % step)
    product = torch.ops.mkldnn._linear_pointwise(
        flat, weight if packed is None else packed, bias, "relu" if relu else "none", [], ""
    )
    return product[:rows].unflatten(0, states.shape[:-1])


def _suits_onednn(tensor: Tensor) -> bool:
    return _HAS_ONEDNN and tensor.is_cpu and tensor.dtype == torch.float32


def _with_rows(matrix: Tensor, rows: int) -> Tensor:
    """The added rows may hold anything. An earlier product still has its own, and so needs no copy."""
    width = matrix.shape[1]
    stored = matrix.untyped_storage().nbytes() // matrix.element_size() - int(matrix.storage_offset())
    if matrix.is_contiguous() and stored >= rows * width:
        return matrix.as_strided((rows, width), (width, 1))
    return torch.cat([matrix, matrix.new_zeros(rows - len(matrix), width)])
