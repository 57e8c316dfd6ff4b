"""The matrix product that most of a search's time goes into."""

import torch
from torch import Tensor
from torch.nn import functional

_ROW_STEP = 64
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`. For fp32 torch calls MKL, which is half as fast as oneDNN on AMD processors."""
    rows = states.numel() // states.shape[-1]
    suits_onednn = _HAS_ONEDNN and states.is_cpu and states.dtype == torch.float32 and rows >= _ROW_STEP
    if not (suits_onednn and torch.is_inference_mode_enabled()):
        return functional.linear(states, weight, bias)
    # oneDNN compiles and keeps a kernel for each shape, so only a few row counts are used.
    step = max(_ROW_STEP // 4, 2 ** (rows.bit_length() - 5))
    flat = states.reshape(rows, -1)
    if rows % step:
        flat = torch.cat([flat, flat.new_zeros(-rows % step, flat.shape[1])])
    product = torch.ops.mkldnn._linear_pointwise(flat, weight, bias, "none", [], "")
    return product[:rows].unflatten(0, states.shape[:-1])
