"""The output layer and fairseq's label-smoothed loss in one, a cache-sized block of tokens at a time.

With V words and e = smoothing / (V − 1), a token's loss and its gradient are

    logsumexp(logits) − (1 − smoothing − e) · logits[target] − e · Σ logits
    softmax(logits) − (1 − smoothing − e) · onehot(target) − e.
"""

from typing import Any

import torch
from torch import Tensor

BLOCK_TOKENS = 256


class _OutputLoss(torch.autograd.Function):
    """Gradients are made in the forward pass, while a block's logits are at hand, so none are stored."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, targets: Tensor, smoothing: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        each_word = smoothing / (len(weight) - 1)
        on_target = 1 - smoothing - each_word
        of_states, of_weight = torch.empty_like(states), torch.zeros_like(weight)
        states, weight = states.to(dtype), weight.to(dtype)
        loss, unsmoothed = torch.zeros(()), torch.zeros(())
        for start in range(0, len(states), BLOCK_TOKENS):
            rows = slice(start, start + BLOCK_TOKENS)
            block, wanted = states[rows], targets[rows, None]
            logits = (block @ weight.T).float()  # (block, words)
            probabilities = logits.softmax(dim=1)
            # Read off the likeliest word, whose probability cannot underflow: no second exponential.
            normalisers = logits.amax(dim=1) - probabilities.amax(dim=1).log()
            surprise = (normalisers - logits.gather(1, wanted)[:, 0]).sum()
            unsmoothed += surprise
            loss += on_target * surprise + each_word * (len(weight) * normalisers - logits.sum(dim=1)).sum()
            probabilities.sub_(each_word).scatter_add_(1, wanted, torch.full(wanted.shape, -on_target))
            of_logits = probabilities.to(dtype)
            of_states[rows] = of_logits @ weight
            if dtype == of_weight.dtype:
                of_weight.addmm_(of_logits.T, block)
            else:
                of_weight += of_logits.T @ block
        context.save_for_backward(of_states, of_weight)
        context.mark_non_differentiable(unsmoothed)
        return loss, unsmoothed

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        of_states, of_weight = context.saved_tensors
        return gradient * of_states, gradient * of_weight, None, None, None


def output_loss(states: Tensor, weight: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Summed over `states`, (tokens, width): the loss, and the same without smoothing, for the log."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
    with torch.autocast("cpu", enabled=False):
        return _OutputLoss.apply(states, weight, targets, smoothing, dtype)
