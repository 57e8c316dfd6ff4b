"""The builds of the compiled kernels that this processor can run, and seeded inputs for them."""

import math
import platform

import pytest
import torch

from amortized_nmt.search.kernels import usable_instructions

USABLE = usable_instructions()
NEEDS_KERNELS = pytest.mark.skipif(
    platform.machine() != "x86_64" or not USABLE, reason="no kernels are built here"
)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape) + len(shape)))
