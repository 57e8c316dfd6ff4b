"""A model folder's weights in CTranslate2's format, with all that is needed to feed it raw text."""

import math
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import ctranslate2
from ctranslate2.specs import TransformerSpec
from torch import Tensor, cat

from amortized_nmt.corpus.dictionaries import DictionaryCodec
from amortized_nmt.errors import UserError
from amortized_nmt.models import Model
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.atomic import publishing, write_json
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.tokens import EOS, length_cap

_FEWEST_POSITIONS = 1026  # CTranslate2 reads 1,024 source tokens by default
# Not 127: a processor without VNNI adds two products in 16 bits, and 2 · 255 · 127 would saturate them.
_LARGEST_WEIGHT = 63


def convert(model: Path, precision: str, folder: Path) -> None:
    if (kind := model_folder.read_description(model).kind) == "ctranslate2":
        raise UserError(f"{model} is an export already: export its original")
    if kind != "autoregressive":
        raise UserError(
            f"{model} cannot be exported: only a translation model that decodes from left to right can"
        )
    opened = Model(model, "cpu")
    spec = _spec_of(opened, model_folder.read_weights(model), precision)
    spec.register_source_vocabulary(opened.source_vocabulary.pieces)
    spec.register_target_vocabulary(opened.vocabulary.pieces)
    spec.config.add_source_eos, spec.config.decoder_start_token = True, opened.vocabulary.pieces[EOS]
    spec.validate()
    spec.optimize()  # stores tied matrices once
    origin = {
        "exported_as": precision,
        "exported_from": file_checksum(model / model_folder.WEIGHTS),
        "ctranslate2": ctranslate2.__version__,
    }
    with publishing(folder) as draft:
        draft.mkdir()
        spec.save(str(draft))
        vocabulary, codec = model_folder.vocabulary_file(model), opened.vocabulary.codec
        shutil.copyfile(vocabulary, draft / vocabulary.name)
        if isinstance(codec, DictionaryCodec):
            (draft / codec.segmenter.file_name).write_bytes(codec.segmenter.model)
        if isinstance(source := opened.source_vocabulary.codec, DictionaryCodec) and source.allowed:
            write_json(draft / "bpe.vocabulary.json", source.allowed)
        description = replace(
            opened.description, kind="ctranslate2", training=opened.description.training | origin
        )
        model_folder.write_description(draft, description)


def _spec_of(model: Model, weights: dict[str, Tensor], precision: str) -> Any:
    network = model.network

    def matrix(spec: Any, weight: Tensor) -> None:
        if precision == "int8":
            scale = _LARGEST_WEIGHT / weight.abs().amax(dim=1).clamp(min=1e-30)
            weight, spec.weight_scale = (weight * scale[:, None]).round().char(), scale.numpy()
        spec.weight = weight.numpy()

    def linear(spec: Any, *names: str) -> None:
        weight, bias = (cat([weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
        matrix(spec, weight)
        spec.bias = bias.numpy()

    def norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = (weights[f"{name}.{part}"].numpy() for part in ("weight", "bias"))

    def attention(spec: Any, name: str, *groups: str) -> None:
        for own, letters in zip(spec.linear, groups, strict=False):
            linear(own, *(f"{name}.{letter}_proj" for letter in letters))
        linear(spec.linear[-1], f"{name}.out_proj")
        norm(spec.layer_norm, f"{name}_layer_norm")

    layers = len(network.encoder_layers), len(network.decoder_layers)
    spec = TransformerSpec.from_config(layers, network.heads, pre_norm=network.pre_norm)
    length = max(_FEWEST_POSITIONS, length_cap(model.description.max_length) + 2)
    for name, stack in {"encoder": spec.encoder, "decoder": spec.decoder}.items():
        embeddings = stack.embeddings[0] if name == "encoder" else stack.embeddings
        matrix(embeddings, weights[f"{name}.embed_tokens.weight"])
        stack.scale_embeddings = math.sqrt(network.width)
        stack.position_encodings.encodings = network.positions(length, name).numpy()
        if network.pre_norm:
            norm(stack.layer_norm, f"{name}.layer_norm")
        for number, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{number}"
            attention(layer.self_attention, f"{prefix}.self_attn", "qkv")
            if name == "decoder":
                attention(layer.attention, f"{prefix}.encoder_attn", "q", "kv")
            linear(layer.ffn.linear_0, f"{prefix}.fc1")
            linear(layer.ffn.linear_1, f"{prefix}.fc2")
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
    matrix(spec.decoder.projection, weights["decoder.output_projection.weight"])
    return spec
