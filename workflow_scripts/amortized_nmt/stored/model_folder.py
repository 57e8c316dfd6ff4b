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

FORMAT_VERSION = 4
DESCRIPTION, WEIGHTS, CURVES = "model.json", "model.pt", "curves.tsv"
SUBWORDS, VOCABULARY = "subwords.model", "vocabulary.json"  # a folder has one of the two
EXPORTED_WEIGHTS = "model.bin"

Kind = Literal["autoregressive", "cmlm", "language", "ctranslate2"]


@dataclass(frozen=True)
class ModelDescription:
    source: str
    target: str
    max_length: int  # subwords of the longest sentence that training could see
    subwords_sha256: str  # of its vocabulary's file
    blank_tokens: list[int]  # ids that decode to white space alone
    architecture: dict[str, Any]
    training: dict[str, Any]  # how it was made; nothing reads this to run the model
    kind: Kind = "autoregressive"


def vocabulary_file(folder: Path) -> Path:
    return folder / (VOCABULARY if (folder / VOCABULARY).exists() else SUBWORDS)


def writes_lower_case(folder: Path) -> bool:
    path = vocabulary_file(folder)
    content = read_json(path) if path.name == VOCABULARY else {}
    return bool((content.get("moses") or content).get("lowercase"))


def write_description(folder: Path, description: ModelDescription) -> None:
    """In the earliest format that holds this model, so that earlier releases open what they can run."""
    version = {"autoregressive": 1, "cmlm": 2}.get(description.kind, 3)
    if vocabulary_file(folder).name == VOCABULARY or description.architecture.get("learned_positions"):
        version = 3
    if description.architecture.get("encoder_feed_forward"):
        version = 4
    fields = {"format_version": version, **asdict(description)}
    if version == 1:
        del fields["kind"]
    write_json(folder / DESCRIPTION, fields)


def weights_file(folder: Path) -> Path:
    return folder / (EXPORTED_WEIGHTS if (folder / EXPORTED_WEIGHTS).exists() else WEIGHTS)


def read_description(folder: Path) -> ModelDescription:
    if folder.is_file():
        raise UserError(f"{folder} is not a model folder: `amortized-nmt import` makes one of a checkpoint")
    for path in (folder / DESCRIPTION, weights_file(folder), vocabulary_file(folder)):
        if not path.is_file():
            raise UserError(f"{folder} is not a model folder: it has no {path.name}")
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
