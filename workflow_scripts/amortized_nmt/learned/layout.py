"""Find a checkpoint's files in a folder or on the hub, and refuse another kind of model.

This runs in the worker, and does not import torch, so that a wrong name is refused at once.
"""

import json
import os
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import snapshot_download

from amortized_nmt.errors import UserError
from amortized_nmt.learned.record import DESCRIPTIONS, TOKENIZER_FILES, Checkpoint, Metric

_WEIGHTS = {"bleurt": ["model.safetensors", "pytorch_model.bin"], "comet": ["checkpoints/model.ckpt"]}


class _Place:
    """A folder, or one revision of a hub repository, whose files are downloaded as they are asked for."""

    def __init__(self, name: str, first_files: list[str]) -> None:
        self.name = name
        self.revision: str | None = None
        self.folder = Path(os.path.expanduser(name)).resolve()  # noqa: PTH111, which raises on ~name
        if not self.folder.is_dir():
            self.folder = self._download(first_files)
            self.revision = self.folder.name

    def file(self, *choices: str) -> Path:
        """The first of `choices` that is there."""
        for choice in choices:
            if self.revision and not (self.folder / choice).is_file():
                self._download([choice])
            if (self.folder / choice).is_file():
                return self.folder / choice
        # With no network, the hub's client answers from its cache and does not say so.
        doubt = ", or the hub is out of reach" if self.revision else ""
        raise UserError(f"{self.name} has no {' or '.join(choices)}{doubt}")

    def _download(self, files: list[str]) -> Path:
        try:
            return Path(snapshot_download(self.name, revision=self.revision, allow_patterns=files)).absolute()
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{self.name} is not a folder, and cannot be downloaded from the Hugging Face hub. "
                f"Check the name and the network ({reason})"
            ) from None


def locate(metric: Metric, name: str) -> Checkpoint:
    """The weights come last, so that gigabytes of the wrong model are never downloaded."""
    place = _Place(name, [DESCRIPTIONS[metric], *TOKENIZER_FILES])
    description = read_description(place.file(DESCRIPTIONS[metric]))
    find_tokenizer = _bleurt_tokenizer if metric == "bleurt" else _comet_tokenizer
    tokenizer = find_tokenizer(place, description)
    weights = place.file(*_WEIGHTS[metric])
    return Checkpoint(
        metric=metric, folder=place.folder, weights=weights, tokenizer=tokenizer, revision=place.revision
    )


def read_description(file: Path) -> dict[str, Any]:
    parse = json.loads if file.suffix == ".json" else yaml.safe_load
    try:
        description = parse(file.read_bytes())
    except (ValueError, yaml.YAMLError):
        description = None
    if not isinstance(description, dict):
        raise UserError(f"{file} is not a plain table of settings")
    return description


def _require(place: _Place, description: dict[str, Any], key: str, value: str, kind: str) -> None:
    if (found := description.get(key)) != value:
        raise UserError(f"{place.name} is not {kind}: its {key} is {found!r}, not {value!r}")


def _bleurt_tokenizer(place: _Place, config: dict[str, Any]) -> Path:
    _require(place, config, "model_type", "bleurt", "a checkpoint of bleurt-pytorch")
    return place.file("spm.model").parent


def _comet_tokenizer(place: _Place, hparams: dict[str, Any]) -> Path:
    _require(place, hparams, "class_identifier", "regression_metric", "a COMET regression with references")
    _require(place, hparams, "encoder_model", "XLM-RoBERTa", "a COMET model on XLM-RoBERTa")
    name = str(hparams.get("pretrained_model"))
    try:
        inside = place.folder / name
        encoder = _Place(str(inside) if inside.is_dir() else name, TOKENIZER_FILES)
        encoder.file("config.json")
        return encoder.file("tokenizer.json", "sentencepiece.bpe.model").parent
    except UserError as error:
        raise UserError(f"{place.name} needs its encoder's tokenizer and config, but {error}") from None
