"""Read weights without running code, and accept only those that fill a model exactly."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file  # type: ignore[import-not-found]

from amortized_nmt.errors import UserError

# Older versions of transformers and COMET saved these, and no score depends on them.
_LEFTOVERS = ("encoder.model.embeddings.position_ids", "encoder.model.pooler.")


def read_weights(file: Path) -> dict[str, Any]:
    if file.suffix == ".safetensors":
        return load_file(file)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{file} is damaged, or holds more than weights and could run code") from None


def fill(model: torch.nn.Module, weights: dict[str, torch.Tensor], file: Path) -> None:
    """The libraries only warn of missing weights, and go on to score with random ones."""
    missing, unexpected = model.load_state_dict(weights, strict=False)
    if lacking := [name for name, _ in model.named_parameters() if name in missing]:
        raise UserError(f"{file} lacks {len(lacking)} of the model's weights, such as {lacking[0]}")
    if spare := [name for name in unexpected if not name.startswith(_LEFTOVERS)]:
        raise UserError(f"{file} has weights that its config has no place for, such as {spare[0]}")
