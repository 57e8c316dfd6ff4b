"""The output layer and fairseq's label-smoothed loss in one: on a processor, a cache-sized block at a time.

With V words and e = smoothing / (V − 1), a token's loss and its gradient are

    logsumexp(logits) − (1 − smoothing − e) · logits[target] − e · Σ logits
    softmax(logits) − (1 − smoothing − e) · onehot(target) − e.

With a consistency α, neighbouring rows are two readings of one token. Each one's gradient gains α times its
softmax less the other's. That is the difference of their gradients above, so it needs no pass over the words.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from amortized_nmt.search.kernels import KERNELS

BLOCK_TOKENS = 256


def _smoothed_gradient(logits: Tensor, targets: Tensor, each_word: float, on_target: float) -> Tensor:
    """In place of `logits`. Gives (rows, 3): each row's logsumexp, its target's logit and its logits' sum."""
    wanted, probabilities = targets[:, None], logits.softmax(dim=1, dtype=torch.float32)
    # Read off the likeliest word, whose probability cannot underflow: no second exponential.
    normalisers = logits.amax(dim=1) - probabilities.amax(dim=1).log()
    chosen, sums = logits.gather(1, wanted)[:, 0].float(), logits.sum(dim=1, dtype=torch.float32)
    terms = torch.stack([normalisers, chosen, sums], dim=1)
    at_target = probabilities.gather(1, wanted) - each_word - on_target
    torch.sub(probabilities, each_word, out=logits).scatter_(1, wanted, at_target.to(logits.dtype))
    return terms


def _pulled_together(rows: Tensor, consistency: float) -> Tensor:
    """Each row, plus `consistency` times its difference from the other of its pair. This map is symmetric."""
    if not consistency:
        return rows
    pairs = rows.view(-1, 2, rows.shape[1]).float()
    return pairs.lerp(pairs.flip(1), -consistency).view(rows.shape).to(rows.dtype)


class _OutputLoss(torch.autograd.Function):
    """Gradients are made in the forward pass, while a block's logits are at hand, so none are stored."""

    @staticmethod
    def forward(
        context: Any,
        states: Tensor,
        weight: Tensor,
        targets: Tensor,
        smoothing: float,
        dtype: torch.dtype,
        counted: Tensor | None,
        consistency: float,
    ) -> tuple[Tensor, Tensor]:
        each_word = smoothing / (len(weight) - 1)
        on_target = 1 - smoothing - each_word
        of_states, of_weight = torch.empty_like(states), torch.zeros_like(weight)
        states, weight = states.to(dtype), weight.to(dtype)
        if counted is not None:  # a state of 0 gives the weight no gradient
            states = states * counted[:, None]
        pulled = _pulled_together(states, consistency)
        terms = torch.empty(len(targets), 3, device=states.device)
        gradient = KERNELS.smoothed_gradient if KERNELS and states.is_cpu else _smoothed_gradient
        step = BLOCK_TOKENS if states.is_cpu else len(states)
        for start in range(0, len(states), step):
            rows = slice(start, start + step)
            block, wanted = states[rows], targets[rows]
            logits = block @ weight.T  # (block, words), and then their gradient
            terms[rows] = gradient(logits[: len(wanted)], wanted, each_word, on_target)
            logits[len(wanted) :].zero_()
            of_states[rows] = logits @ weight
            if dtype == of_weight.dtype:
                of_weight.addmm_(logits.T, pulled[rows])
            else:
                of_weight += logits.T @ pulled[rows]
        if counted is not None:
            terms *= counted[:, None]
            of_states *= counted[:, None]
        normalisers, chosen, sums = terms.unbind(dim=1)
        unsmoothed = (normalisers - chosen).sum()
        loss = on_target * unsmoothed + each_word * (len(weight) * normalisers - sums).sum()
        context.save_for_backward(_pulled_together(of_states, consistency), of_weight)
        context.mark_non_differentiable(unsmoothed)
        return loss, unsmoothed

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        of_states, of_weight = context.saved_tensors
        return gradient * of_states, gradient * of_weight, None, None, None, None, None


def product_dtype(operand: Tensor) -> torch.dtype:
    kind = operand.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else operand.dtype


def output_loss(
    states: Tensor,
    weight: Tensor,
    targets: Tensor,
    smoothing: float,
    counted: Tensor | None = None,
    consistency: float = 0,
) -> tuple[Tensor, Tensor]:
    """The summed loss, and the same without smoothing, for the log.

    States beyond `targets` are filler, and so are those where `counted` is false.
    `consistency` changes the gradient alone.
    """
    dtype = product_dtype(weight)
    with torch.autocast(states.device.type, enabled=False):
        return _OutputLoss.apply(states, weight, targets, smoothing, dtype, counted, consistency)
