"""The output layer and fairseq's label-smoothed loss in one, a cache-sized block of tokens at a time.

With V words and e = smoothing / (V − 1), a token's loss and its gradient are

    logsumexp(logits) − (1 − smoothing − e) · logits[target] − e · Σ logits
    softmax(logits) − (1 − smoothing − e) · onehot(target) − e.
"""

from typing import Any

import torch
from torch import Tensor

from amortized_nmt.search.kernels import KERNELS

BLOCK_TOKENS = 256


def _smoothed_gradient(logits: Tensor, targets: Tensor, each_word: float, on_target: float) -> Tensor:
    """In place of `logits`. Gives (rows, 3): each row's logsumexp, its target's logit and its logits' sum."""
    exact, wanted = logits.float(), targets[:, None]
    probabilities = exact.softmax(dim=1)
    # Read off the likeliest word, whose probability cannot underflow: no second exponential.
    normalisers = exact.amax(dim=1) - probabilities.amax(dim=1).log()
    terms = torch.stack([normalisers, exact.gather(1, wanted)[:, 0], exact.sum(dim=1)], dim=1)
    logits.copy_(probabilities.sub_(each_word).scatter_add_(1, wanted, torch.full(wanted.shape, -on_target)))
    return terms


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
        terms = torch.empty(len(targets), 3)
        gradient = KERNELS.smoothed_gradient if KERNELS else _smoothed_gradient
        for start in range(0, len(states), BLOCK_TOKENS):
            rows = slice(start, start + BLOCK_TOKENS)
            block, wanted = states[rows], targets[rows]
            logits = block @ weight.T  # (block, words), and then their gradient
            terms[rows] = gradient(logits[: len(wanted)], wanted, each_word, on_target)
            logits[len(wanted) :] = 0
            of_states[rows] = logits @ weight
            if dtype == of_weight.dtype:
                of_weight.addmm_(logits.T, block)
            else:
                of_weight += logits.T @ block
        normalisers, chosen, sums = terms.unbind(dim=1)
        unsmoothed = (normalisers - chosen).sum()
        loss = on_target * unsmoothed + each_word * (len(weight) * normalisers - sums).sum()
        context.save_for_backward(of_states, of_weight)
        context.mark_non_differentiable(unsmoothed)
        return loss, unsmoothed

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        of_states, of_weight = context.saved_tensors
        return gradient * of_states, gradient * of_weight, None, None, None


def output_loss(states: Tensor, weight: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The summed loss, and the same without smoothing, for the log. States beyond `targets` are filler."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
    with torch.autocast("cpu", enabled=False):
        return _OutputLoss.apply(states, weight, targets, smoothing, dtype)
