"""A model folder: weights, settings and vocabulary, with no reference to anything outside it."""

import argparse
import json
import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import read_json, write_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS, CURVES = "model.json", "model.pt", "curves.tsv"
SUBWORDS = "subwords.model"


@dataclass(frozen=True)
class ModelDescription:
    source: str
    target: str
    max_length: int  # subwords of the longest sentence that training could see
    subwords_sha256: str
    blank_tokens: list[int]  # ids that decode to white space alone
    architecture: dict[str, Any]
    training: dict[str, Any]  # how it was made; nothing reads this to run the model


def write_description(folder: Path, description: ModelDescription) -> None:
    write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **asdict(description)})


def read_description(folder: Path) -> ModelDescription:
    for name in (DESCRIPTION, WEIGHTS, SUBWORDS):
        if not (folder / name).is_file():
            raise UserError(f"{folder} is not a model folder: it has no {name}")
    try:
        fields = dict(read_json(folder / DESCRIPTION))
        version = fields.pop("format_version")
        if version != FORMAT_VERSION:
            raise UserError(
                f"{folder} has model format {version}, and this release reads format {FORMAT_VERSION}: "
                "upgrade amortized-nmt"
            )
        return ModelDescription(**fields)
    except (json.JSONDecodeError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / DESCRIPTION} is damaged: {error!r}") from None


def read_weights(folder: Path) -> dict[str, "Tensor"]:
    """The tensors under fairseq's names. A file that would run code is refused."""
    import torch  # here, so that a description can be read without it

    path = folder / WEIGHTS
    torch.serialization.add_safe_globals([argparse.Namespace])
    try:
        return torch.load(path, map_location="cpu", weights_only=True)["model"]
    except pickle.UnpicklingError:
        raise UserError(f"{path} is refused: it is damaged, or loading it would run code") from None
    except (RuntimeError, EOFError, OSError, KeyError, IndexError):
        raise UserError(f"{path} is damaged or incomplete") from None
