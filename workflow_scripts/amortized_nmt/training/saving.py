"""Write a model folder, whose weights stock fairseq can load."""

import argparse
import shutil
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from amortized_nmt import __version__
from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.resume import file_checksum


def write_model(
    folder: Path,
    kind: model_folder.Kind,
    languages: list[str],
    form: Architecture,
    max_length: int,
    subwords: Path,
    arguments: argparse.Namespace,
    weights: dict[str, Tensor],
    record: dict[str, Any],
) -> None:
    """`record` says how the model was made."""
    folder.mkdir()
    shutil.copyfile(
        subwords, folder / (model_folder.VOCABULARY if subwords.suffix == ".json" else model_folder.SUBWORDS)
    )
    vocabularies = {language: Vocabulary(subwords, language) for language in languages}
    for language, vocabulary in vocabularies.items():
        vocabulary.write_fairseq_dictionary(
            folder / ("dict.txt" if kind == "language" else f"dict.{language}.txt")
        )
    description = model_folder.ModelDescription(
        source=languages[0],
        target=languages[1],
        max_length=max_length,
        subwords_sha256=file_checksum(subwords),
        blank_tokens=vocabularies[languages[1]].blank_tokens(),
        architecture=form.model_dump(exclude_none=True),
        training=record | {"release": __version__},
        kind=kind,
    )
    model_folder.write_description(folder, description)
    _write_weights(
        folder / model_folder.WEIGHTS, arguments, weights, record.get("selected", {}).get("updates", 0)
    )


def _write_weights(
    path: Path, arguments: argparse.Namespace, weights: dict[str, Tensor], updates: int
) -> None:
    """Without the optimiser or any path."""
    plain = {
        name: value
        for name, value in vars(arguments).items()
        if isinstance(value, int | float | str | list | None)
    }
    checkpoint = {
        "args": argparse.Namespace(**{**plain, "data": ".", "distributed_world_size": 1}),
        "model": weights,
        "optimizer_history": [{"lr_scheduler_state": {}, "num_updates": updates}],
        "extra_state": {},
    }
    with path.open("wb") as file:
        torch.save(checkpoint, file)
