"""A small head that helps in training, at a learning rate of its own, and that inference drops."""

from typing import Any

from torch import Tensor, nn

from amortized_nmt.training.adam import step_at_ratio


def add_head(model: nn.Module, name: str, inputs: int, hidden: int) -> None:
    """It gives one number, at first 0."""
    head = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last := nn.Linear(hidden, 1))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    model.add_module(name, head)


def step_with_head(optimizer: Any, model: nn.Module, name: str, rate_ratio: float) -> None:
    step_at_ratio(optimizer, [weight for key, weight in model.named_parameters() if name in key], rate_ratio)


def weights_without_head(model: nn.Module, name: str) -> dict[str, Tensor]:
    return {key: weight for key, weight in model.state_dict().items() if name not in key}
