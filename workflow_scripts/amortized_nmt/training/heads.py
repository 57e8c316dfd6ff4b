"""A small head that helps in training, at a learning rate of its own, and that inference drops."""

from typing import Any

from torch import Tensor, nn


def add_head(model: nn.Module, name: str, inputs: int, hidden: int) -> None:
    """It gives one number, at first 0."""
    head = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last := nn.Linear(hidden, 1))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    model.add_module(name, head)


def step_with_head(optimizer: Any, model: nn.Module, name: str, rate_ratio: float) -> None:
    """fairseq's schedule sets one rate for all weights. Adam's step is proportional to it."""
    head = {weight: weight.detach().clone() for key, weight in model.named_parameters() if name in key}
    optimizer.step()
    for weight, before in head.items():
        weight.data.copy_(before.lerp(weight.data, rate_ratio))


def weights_without_head(model: nn.Module, name: str) -> dict[str, Tensor]:
    return {key: weight for key, weight in model.state_dict().items() if name not in key}
