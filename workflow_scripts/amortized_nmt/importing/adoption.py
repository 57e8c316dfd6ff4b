"""Models that a study is given, in place of those that it would train."""

import shutil
from dataclasses import replace
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.errors import UserError
from amortized_nmt.model_text import ModelText
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.model_folder import vocabulary_file, write_description


def adopt_vocabulary(forward: list[Path], reverse: list[Path], subwords: Path) -> None:
    """Each teacher is given as the files of its folder."""
    ModelText(forward[0].parent).require_reverse(ModelText(reverse[0].parent))
    with publishing(subwords) as draft:
        shutil.copyfile(vocabulary_file(forward[0].parent), draft)


def adopt_model(
    given: list[Path], subwords: Path, must_share: bool, max_length: int, seed: int, model: Path
) -> None:
    """The copy has the study's limit of length, and its seed is the one that it serves."""
    original = ModelText(given[0].parent)
    description = original.description
    if must_share and original.vocabulary.checksum != Vocabulary(subwords, description.target).checksum:
        raise UserError(
            f"{original.folder} and {subwords} have different vocabularies. il passes distributions over "
            "tokens to the language model, so leave il out of `systems`, or let the study train that model"
        )
    record = {"imported": True, "seed": seed, "parameters": description.training["parameters"], "method": {}}
    with publishing(model) as draft:
        draft.mkdir()
        for file in [*given, *original.folder.glob("dict*.txt")]:
            shutil.copyfile(file, draft / file.name)
        write_description(draft, replace(description, max_length=max_length, training=record))
