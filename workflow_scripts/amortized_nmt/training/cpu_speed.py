"""Two changes that make training on a processor faster and leave the model as it is."""

from typing import Any

import numpy
import torch
from fairseq.modules.fairseq_dropout import FairseqDropout
from torch import Tensor, nn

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


def speed_up(model: nn.Module) -> None:
    # Despite its name this also turns off the CPU's fused attention, whose backward pass is slow.
    torch.backends.cuda.enable_flash_sdp(False)
    for module in model.modules():
        if type(module) is FairseqDropout:
            module.__class__ = BitsDropout
