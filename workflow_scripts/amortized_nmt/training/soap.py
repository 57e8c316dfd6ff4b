"""Adam along the principal directions of each matrix's gradients: SOAP, of Vyas and others (2024).

A fine-tuning signal that is mostly noise shakes a few sensitive directions, and those limit Adam's
learning rate. Here each direction has a step of its own.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.training.adam import FusedAdam

_LARGEST_SIDE = 2048  # a longer one, such as a vocabulary, is not rotated
_COVARIANCE_DECAY = 0.99
_FIRST_REFRESH, _REFRESH_UPDATES = 16, 256  # the directions are found at each power of two, then this often
_POWER = 0.8  # of the second moment, by which a step is divided. Adam's is 0.5, and a natural gradient's 1
_DAMPING = 0.01  # of a matrix's typical second moment


class _Stack:
    """The state of matrices of one shape. Each one's own state is a view of it, and so gets stored."""

    def __init__(self, weights: list[Tensor], states: list[dict[str, Any]]) -> None:
        def stacked(name: str, start: Tensor) -> Tensor:
            whole = torch.stack([state.get(name, start) for state in states])
            for state, own in zip(states, whole, strict=True):
                state[name] = own
            return whole

        like = weights[0]
        self.mean, self.squares = (
            stacked(name, torch.zeros_like(like)) for name in ("exp_avg", "exp_avg_sq")
        )
        # By side: 0 is the rows', and 1 the columns'.
        eyes = {
            side: torch.eye(size).to(like) for side, size in enumerate(like.shape) if size <= _LARGEST_SIDE
        }
        self.covariances = {side: stacked(f"covariance_{side}", 0 * eye) for side, eye in eyes.items()}
        self.bases = {side: stacked(f"basis_{side}", eye) for side, eye in eyes.items()}

    def direction(self, gradients: Tensor, step: int, betas: tuple[float, float], epsilon: float) -> Tensor:
        self.mean.lerp_(gradients, 1 - betas[0])
        for side, covariance in self.covariances.items():
            own = gradients.mT if side else gradients
            covariance.baddbmm_(own, own.mT, beta=_COVARIANCE_DECAY)
            if step >= _FIRST_REFRESH and (step.bit_count() == 1 or step % _REFRESH_UPDATES == 0):
                self._refresh(side)
        self.squares.lerp_(_rotated(gradients, self.bases).square(), 1 - betas[1])
        mean, squares = _rotated(self.mean, self.bases), self.squares / (1 - betas[1] ** step)
        update = mean / (squares.sqrt() + epsilon)
        if len(self.bases) == 2 and step >= _FIRST_REFRESH:
            squares += epsilon**2
            typical = squares.log().mean(dim=(1, 2), keepdim=True).exp()
            bolder = mean / (squares + _DAMPING * typical) ** _POWER
            update = bolder * (_size(update) / _size(bolder).clamp(min=epsilon))  # as long as Adam's
        return _rotated(update, {side: basis.mT for side, basis in self.bases.items()}) / (
            1 - betas[0] ** step
        )

    def _refresh(self, side: int) -> None:
        """Second moments are dealt out afresh: carried over, the large ones would swamp the small."""
        values, basis = torch.linalg.eigh(self.covariances[side].double().nan_to_num_(0, 0, 0))
        shares = functional.normalize(values.abs(), p=1, dim=1, eps=1e-300).unsqueeze(2 - side)
        self.squares.copy_(self.squares.sum(dim=1 + side, keepdim=True) * shares)
        self.bases[side].copy_(basis)


def _rotated(matrices: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for side, basis in bases.items():
        matrices = matrices @ basis if side else basis.mT @ matrices
    return matrices


def _size(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)


class Soap(FusedAdam):
    """Vectors get Adam's steps. Adam's stored state is this one's before any rotation, so it resumes."""

    def __init__(self, weights: list[Tensor], **settings: Any) -> None:
        super().__init__(weights, **settings)
        self._stacks: dict[tuple[int, ...], _Stack] = {}  # made at the first step, after any state is loaded

    def _step_together(
        self,
        weights: list[Tensor],
        step: int,
        rate: float,
        betas: tuple[float, float],
        epsilon: float,
        decay: float,
    ) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape if weight.ndim == 2 else None].append(weight)
        if vectors := by_shape.pop(None, []):
            super()._step_together(vectors, step, rate, betas, epsilon, decay)
        for alike in by_shape.values():
            if (key := tuple(map(id, alike))) not in self._stacks:
                self._stacks[key] = _Stack(alike, [self.state[weight] for weight in alike])
            gradients = torch.stack([each.grad for each in alike if each.grad is not None])
            update = self._stacks[key].direction(gradients, step, betas, epsilon)
            if decay:
                update.add_(torch.stack(alike), alpha=decay)
            torch._foreach_add_(alike, update.unbind(), alpha=-rate)
