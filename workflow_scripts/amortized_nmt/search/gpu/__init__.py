"""Triton's kernels, for a GPU. This file says if they can run, and only the others import Triton.

Each variant of a kernel takes a second or more to compile, so none depends on a count or a length.
Rows are numbered in 64 bits, since a batch's offsets can pass 2³¹.
"""

import os
import warnings
from functools import cache

import torch


def triton_runs(device: torch.device, width: int, heads: int) -> bool:
    if width % 32 or width / heads not in (16, 32, 64, 128):
        return False
    if device.type != "cuda":
        return os.environ.get("TRITON_INTERPRET") == "1"  # to test the kernels without a GPU
    # Earlier GPUs lack the tensor cores for fp32 and bf16.
    return not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0) and _starts()


@cache
def _starts() -> bool:
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # which compiles some C
    except Exception as error:
        warnings.warn(
            f"the search is slower without Triton, which needs a C compiler and Python's headers: {error}",
            stacklevel=1,
        )
        return False
    return True
