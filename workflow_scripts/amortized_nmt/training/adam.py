"""fairseq's Adam, with its formula and its stored state, in one pass over the weights."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from fairseq.optim.adam import Adam
from torch import Tensor


class FusedAdam(Adam):
    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            by_step: dict[int, list[Tensor]] = defaultdict(list)  # a weight that was frozen is behind
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(
                        step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight)
                    )
                state["step"] += 1
                by_step[state["step"]].append(weight)
            for step, weights in by_step.items():
                self._step_together(
                    weights, step, group["lr"], group["betas"], group["eps"], group["weight_decay"]
                )

    def _step_together(
        self,
        weights: list[Tensor],
        step: int,
        rate: float,
        betas: tuple[float, float],
        epsilon: float,
        decay: float,
    ) -> None:
        if decay:  # not the kernel's own, which multiplies by 1 − rate · decay: that is too near 1 for fp32
            torch._foreach_add_(weights, weights, alpha=-rate * decay)
        torch._fused_adam_(
            weights,
            [weight.grad.contiguous() for weight in weights if weight.grad is not None],
            [self.state[weight]["exp_avg"] for weight in weights],
            [self.state[weight]["exp_avg_sq"] for weight in weights],
            [],
            [torch.full((), float(step), device=weights[0].device)] * len(weights),
            lr=rate,
            beta1=betas[0],
            beta2=betas[1],
            weight_decay=0,
            # torch adds epsilon after correcting the second moment's bias, and fairseq before.
            eps=epsilon / math.sqrt(1 - betas[1] ** step),
            amsgrad=False,
            maximize=False,
        )


def step_at_ratio(optimizer: Any, weights: Iterable[Tensor], rate_ratio: float) -> None:
    """A step in which `weights` have a rate of their own.

    fairseq's schedule sets one rate for all weights. Adam's step is proportional to it.
    """
    starts = {weight: weight.detach().clone() for weight in weights if rate_ratio != 1}
    optimizer.step()
    for weight, start in starts.items():
        weight.data.copy_(start.lerp(weight.data, rate_ratio))
