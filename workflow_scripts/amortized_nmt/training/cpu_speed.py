"""Two changes that make training on a processor faster and leave the model as it is."""

from contextlib import AbstractContextManager
from typing import Any

import numpy
import torch
from fairseq.modules.fairseq_dropout import FairseqDropout
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

_LEVELS = 2**16


class BitsDropout(FairseqDropout):
    """Dropout whose mask comes from raw random bits, which cost far less than `bernoulli_`."""

    def forward(self, states: Tensor, inplace: bool = False) -> Tensor:
        dropped_levels = min(round(self.p * _LEVELS), _LEVELS - 1)
        if not self.training or not dropped_levels:
            return states
        # Seeded from torch, which fairseq seeds for each update: a resumed run draws the same masks.
        generator = numpy.random.SFC64(int(torch.randint(2**62, ())))
        levels: Any = generator.random_raw(-(-states.numel() // 4)).view(numpy.uint16)[: states.numel()]
        mask = (levels >= dropped_levels) * numpy.float32(_LEVELS / (_LEVELS - dropped_levels))
        return states * torch.from_numpy(mask).view(states.shape).to(states.dtype)


def attention_for_training(device: torch.device) -> AbstractContextManager[Any]:
    """The processor's fused attention has a slow backward pass, and cuDNN's makes a plan for each shape."""
    return sdpa_kernel([SDPBackend.MATH, *[SDPBackend.EFFICIENT_ATTENTION] * (device.type == "cuda")])


def speed_up(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is FairseqDropout:
            module.__class__ = BitsDropout
