"""What a checkpoint's model is, or by the name of which feature it cannot be run."""

import re
from pathlib import Path

import torch
from torch import Tensor

from amortized_nmt.errors import UserError
from amortized_nmt.importing.checkpoint import Checkpoint
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.stored.model_folder import Kind
from amortized_nmt.tokens import PAD

_TASKS: dict[str, Kind] = {"translation": "autoregressive", "language_modeling": "language"}
_ARCHITECTURES = re.compile(r"transformer(_(lm|iwslt|wmt|vaswani|tiny)\w*)?")
# Each changes what a model computes, and is off in a plain transformer.
_SWITCHES = [
    *("no_scale_embedding", "no_token_positional_embeddings", "layernorm_embedding", "adaptive_input"),
    *("adaptive_softmax_cutoff", "character_embeddings", "cross_self_attention", "no_cross_attention"),
    *("scale_attn", "scale_fc", "scale_heads", "scale_resids", "base_layers", "quant_noise_scalar"),
    *("add_bos_token", "prepend_bos", "encoder_xformers_att_config", "decoder_xformers_att_config"),
    *(
        "encoder_layers_to_keep",
        "decoder_layers_to_keep",
        "self_target",
        "past_target",
        "layer_wise_attention",
    ),
]


def kind_of(checkpoint: Checkpoint, path: Path) -> Kind:
    settings = checkpoint.settings
    task, name = settings.get("task") or "translation", settings.get("arch") or settings.get("_name")
    found = [f"--task {task}"] * (task not in _TASKS)
    found += [f"--arch {name}"] * (not _ARCHITECTURES.fullmatch(str(name)))
    found += [f"--{key.replace('_', '-')}" for key in _SWITCHES if settings.get(key) not in (None, False, "")]
    if (activation := settings.get("activation_fn") or "relu") != "relu":
        found.append(f"--activation-fn {activation}")
    refuse(path, found)
    return _TASKS[task]


def refuse(path: Path, features: list[str]) -> None:
    if features:
        raise UserError(
            f"{path} cannot be imported. It has what this release cannot run: {', '.join(features)}"
        )


def architecture_of(checkpoint: Checkpoint, kind: Kind, path: Path) -> Architecture:
    """Shapes come from the weights, since old checkpoints leave settings out."""
    weights, stacks = checkpoint.weights, ["decoder"] if kind == "language" else ["encoder", "decoder"]
    try:
        forms = [_stack_form(checkpoint, stack) for stack in stacks]
        first, read = (weights[f"{stack}.embed_tokens.weight"] for stack in (stacks[0], "decoder"))
    except KeyError as error:
        raise UserError(f"{path} is not a fairseq transformer: it has no {error}") from None
    inner = [len(weights[f"{stack}.layers.0.fc1.weight"]) for stack in stacks]
    refuse(
        path,
        [
            f"an encoder and a decoder that differ in {key}"
            for key in forms[0]
            if forms[0][key] != forms[-1][key]
        ],
    )
    written = weights.get("decoder.output_projection.weight", weights.get("decoder.embed_out", read))
    refuse(
        path,
        ["--decoder-input-dim or --decoder-output-dim"]
        * ({read.shape[1], written.shape[1]} != {forms[0]["width"]}),
    )
    tables = [weights.get(f"{stack}.embed_positions.weight") for stack in stacks]
    layers = {
        stack: sum(name.startswith(stack) and name.endswith(".fc1.weight") for name in weights)
        for stack in stacks
    }
    return Architecture.model_validate(
        forms[0]
        | {
            "feed_forward": inner[-1],
            "encoder_feed_forward": None if inner[0] == inner[-1] else inner[0],
            "encoder_layers": layers[stacks[0]],
            "decoder_layers": layers["decoder"],
            "tied_embeddings": _tying(None if kind == "language" else first, read, written),
            "learned_positions": min(
                (len(each) - PAD - 1 for each in tables if each is not None), default=None
            ),
        }
    )


def _stack_form(checkpoint: Checkpoint, stack: str) -> dict[str, object]:
    weights = checkpoint.weights
    return {
        "width": weights[f"{stack}.layers.0.fc1.weight"].shape[1],
        "heads": checkpoint.settings[f"{stack}_attention_heads"],
        "pre_norm": bool(checkpoint.settings.get(f"{stack}_normalize_before")),
        "learned_positions": f"{stack}.embed_positions.weight" in weights,
    }


def _tying(source: Tensor | None, read: Tensor, written: Tensor) -> str:
    if not torch.equal(read, written):
        return "none"
    return "all" if source is not None and torch.equal(source, read) else "output"
