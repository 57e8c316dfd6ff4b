"""A stock fairseq checkpoint to a model folder."""

import argparse
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import amortized_nmt.training.compat  # noqa: F401  (must run before any import of fairseq)
from amortized_nmt.corpus.dictionaries import write_dictionaries
from amortized_nmt.corpus.segmenters import read_segmenter
from amortized_nmt.errors import UserError
from amortized_nmt.importing.checkpoint import Checkpoint, read_checkpoint
from amortized_nmt.importing.features import architecture_of, kind_of, refuse
from amortized_nmt.importing.vocabulary import allowed_pieces, moses_for, read_dictionary, require_fit
from amortized_nmt.progress import log
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.corpus import Cleaning
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.atomic import publishing, require_new_folder
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.tokens import PAD, RESERVED_IDS, longest_source
from amortized_nmt.training.arguments import model_arguments
from amortized_nmt.training.saving import write_model

# isort: split
from fairseq import models
from fairseq.data import Dictionary
from fairseq.dataclass.utils import convert_namespace_to_omegaconf


def import_checkpoint(
    checkpoint: Path,
    dictionary: Path,
    subwords: Path,
    output: Path,
    target_dictionary: Path | None = None,
    source: str | None = None,
    target: str | None = None,
    moses: bool | None = None,
    lowercase: bool = False,
    normalise_punctuation: bool = False,
    max_length: int | None = None,
    bpe_vocabulary: list[Path] | None = None,
    bpe_threshold: int = 0,
) -> None:
    require_new_folder(output)
    files = [dictionary, target_dictionary or dictionary]
    dictionaries, segmenter = list(map(read_dictionary, files)), read_segmenter(subwords)
    stock = read_checkpoint(checkpoint)
    kind = kind_of(stock, checkpoint)
    form = architecture_of(stock, kind, checkpoint)
    languages = _languages(stock, kind, [source, target], files, checkpoint)
    for stack, pieces, file in zip(("encoder", "decoder"), dictionaries, files, strict=True):
        table = stock.weights.get(
            f"{stack}.embed_tokens.weight", stock.weights["decoder.embed_tokens.weight"]
        )
        if len(table) != len(pieces) + RESERVED_IDS:
            advice = (
                ""
                if target_dictionary or kind == "language"
                else ". With two dictionaries, add --target-dictionary"
            )
            raise UserError(
                f"{file} is not the dictionary of {checkpoint}: it gives "
                f"{len(pieces) + RESERVED_IDS:,} tokens, and the {stack} has {len(table):,}{advice}"
            )
        require_fit(pieces, file, segmenter, subwords)
    if not target_dictionary and kind != "language":
        for language in dict.fromkeys([*languages, *_stored_languages(stock)]):
            beside = dictionary.parent / f"dict.{language}.txt"
            if beside != dictionary and beside.is_file() and read_dictionary(beside) != dictionaries[0]:
                raise UserError(
                    f"{beside} differs from {dictionary}: name the source's with --dictionary, "
                    "and the target's with --target-dictionary"
                )
    if form.tied_embeddings == "all" and dictionaries[0] != dictionaries[1]:
        raise UserError(
            f"{checkpoint} has one dictionary for both languages, but {files[0]} and {files[1]} differ"
        )
    longest = _longest_source(form, max_length)
    arguments = model_arguments(kind, languages, form, longest)
    if kind == "language":  # fairseq's larger ones are pre-norm with no last norm
        arguments.no_decoder_final_norm = "decoder.layer_norm.weight" not in stock.weights
    model = _loaded(arguments, stock.weights, form, dictionaries, checkpoint)
    allowed = allowed_pieces(bpe_vocabulary or [], bpe_threshold, files, segmenter)
    lowercase |= segmenter.split("Ab") == segmenter.split("ab")  # a SentencePiece model may fold case itself
    tokenising = moses_for(
        dictionaries[0] + dictionaries[1], segmenter, moses, lowercase, normalise_punctuation
    )
    parameters = sum(weight.numel() for weight in model.parameters())
    record: dict[str, Any] = {
        "imported": True,
        "checkpoint_sha256": file_checksum(checkpoint),
        "parameters": parameters,
        "method": {},
    }
    with tempfile.TemporaryDirectory() as scratch, publishing(output.resolve()) as draft:
        vocabulary = Path(scratch, model_folder.VOCABULARY)
        listed, filters = (dict(zip(languages, each, strict=False)) for each in (dictionaries, allowed))
        write_dictionaries(vocabulary, segmenter, tokenising, listed, lowercase, filters)
        write_model(draft, kind, languages, form, longest, vocabulary, arguments, model.state_dict(), record)
    what = f"a language model of {languages[1]}" if kind == "language" else "from {} to {}".format(*languages)
    log.info(f"wrote {output}: {what}, with {parameters:,} parameters")


def _stored_languages(stock: Checkpoint) -> list[str | None]:
    return [stock.settings.get(f"{side}_lang") for side in ("source", "target")]


def _languages(
    stock: Checkpoint, kind: model_folder.Kind, given: list[str | None], files: list[Path], path: Path
) -> list[str]:
    """As the options say, or the checkpoint, or names such as dict.de.txt."""
    named = [
        found[1] if (found := re.fullmatch(r"dict\.([\w-]+)\.txt", file.name)) else None for file in files
    ]
    if kind == "language":
        if not (language := given[1] or given[0] or named[0]):
            raise UserError(f"{path} is a language model: name its language with --target")
        return [language] * 2
    stored = _stored_languages(stock)
    for option, ours in (("--source and --target", given), ("--dictionary and --target-dictionary", named)):
        if all(stored) and ours == stored[::-1]:
            raise UserError(f"{path} translates {stored[0]} to {stored[1]}, so {option} seem swapped")
    if any(ours and theirs and ours != theirs for ours, theirs in zip(given, stored, strict=True)):
        log.warning(f"warning: {path} calls its languages {stored[0]} and {stored[1]}; they are renamed")
    choices = zip(given, stored, named if named[0] != named[1] else [None] * 2, strict=True)
    languages = [next(filter(None, each), "") for each in choices]
    if (
        not all(re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", each) for each in languages)
        or len(set(languages)) < 2
    ):
        raise UserError(f"name the two languages of {path} with --source and --target")
    return languages


def _longest_source(form: Architecture, asked: int | None) -> int:
    """Learned positions must also hold the longest translation."""
    room = longest_source(form.learned_positions or 10_000)
    if (asked or 1) > room:
        raise UserError(
            f"its {form.learned_positions} learned positions leave room for sources of {room} subwords"
        )
    return asked or min(room, Cleaning().max_length)


def _loaded(
    arguments: argparse.Namespace,
    weights: dict[str, Tensor],
    form: Architecture,
    pieces: list[list[str]],
    path: Path,
) -> Any:
    """fairseq's own model of our architecture, which renames earlier releases' weights as it loads."""
    dictionaries = [Dictionary(), Dictionary()]
    for dictionary, own in zip(dictionaries, pieces, strict=True):
        for piece in own:
            dictionary.add_symbol(piece)
    task = SimpleNamespace(source_dictionary=dictionaries[0], target_dictionary=dictionaries[1])
    model = models.build_model(convert_namespace_to_omegaconf(arguments).model, task)
    rows = PAD + 1 + (form.learned_positions or 0)  # of the shorter table, if the two differ
    weights = {
        name: each[:rows] if name.endswith("embed_positions.weight") else each
        for name, each in weights.items()
    }
    weights.setdefault(
        "decoder.output_projection.weight",
        weights.pop("decoder.embed_out", weights["decoder.embed_tokens.weight"]),
    )
    try:
        missing, unused = model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise UserError(f"{path} is not a plain transformer: {' '.join(str(error).split())[:300]}") from None
    markers = ("._float_tensor", ".version")
    odd = [*(f"the weight {name}" for name in unused), *(f"no weight {name}" for name in missing)]
    refuse(path, [each for each in odd if not each.endswith(markers)][:3])
    # fairseq takes it out as it loads a checkpoint of an early version. A language model may lack it.
    if (
        form.pre_norm
        and hasattr(model, "encoder")
        and not (model.encoder.layer_norm and model.decoder.layer_norm)
    ):
        refuse(path, ["pre-norm layers with no norm after the last"])
    for name, weight in model.state_dict().items():
        if name.endswith(markers[0]):
            weight.zero_()  # it holds uninitialised memory
        elif not torch.isfinite(weight).all():
            raise UserError(f"{path} is damaged: {name} is not finite")
    return model
