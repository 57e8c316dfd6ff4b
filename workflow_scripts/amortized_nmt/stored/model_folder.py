"""A model folder: weights, settings and vocabulary, with no reference to anything outside it."""

import argparse
import json
import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import read_json, write_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS, CURVES = "model.json", "model.pt", "curves.tsv"
SUBWORDS = "subwords.model"

Kind = Literal["autoregressive", "cmlm"]


@dataclass(frozen=True)
class ModelDescription:
    source: str
    target: str
    max_length: int  # subwords of the longest sentence that training could see
    subwords_sha256: str
    blank_tokens: list[int]  # ids that decode to white space alone
    architecture: dict[str, Any]
    training: dict[str, Any]  # how it was made; nothing reads this to run the model
    kind: Kind = "autoregressive"


def write_description(folder: Path, description: ModelDescription) -> None:
    fields = {"format_version": FORMAT_VERSION, **asdict(description)}
    if description.kind == "autoregressive":  # format 2 adds only `kind`, so earlier releases can read it
        del fields["kind"]
        fields["format_version"] = 1
    write_json(folder / DESCRIPTION, fields)


def read_description(folder: Path) -> ModelDescription:
    for name in (DESCRIPTION, WEIGHTS, SUBWORDS):
        if not (folder / name).is_file():
            raise UserError(f"{folder} is not a model folder: it has no {name}")
    try:
        fields = dict(read_json(folder / DESCRIPTION))
        version = fields.pop("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{folder} has model format {version}, and this release reads up to {FORMAT_VERSION}: "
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
