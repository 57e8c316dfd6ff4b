"""Our settings as a `fairseq-train` command line."""

import argparse
from collections.abc import Sequence

from fairseq import options

from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.stored.model_folder import Kind
from amortized_nmt.tokens import length_cap
from amortized_nmt.training.task import Job

_TYING = {"all": ["--share-all-embeddings"], "output": ["--share-decoder-input-output-embed"], "none": []}
_TASKS = {
    "autoregressive": ["--task=translation", "--arch=transformer"],
    "cmlm": [
        "--task=translation_lev",
        "--arch=cmlm_transformer",
        "--criterion=nat_loss",
        "--noise=random_mask",
    ],
    "language": ["--task=language_modeling", "--arch=transformer_lm", "--sample-break-mode=eos"],
}


def model_arguments(
    kind: Kind, languages: list[str], form: Architecture, max_length: int, more: Sequence[str] = (".",)
) -> argparse.Namespace:
    """`more` is the data folder, and then any options of training."""
    positions = form.learned_positions or max(1024, length_cap(max_length) + 2)
    values: dict[str, object] = {"max-target-positions": positions}
    if kind == "language":
        values |= {"tokens-per-sample": positions}
    else:
        values |= {
            "source-lang": languages[0],
            "target-lang": languages[1],
            "max-source-positions": positions,
        }
    flags = [*_TASKS[kind], *_TYING[form.tied_embeddings]]
    for stack in ["decoder"] if kind == "language" else ["encoder", "decoder"]:
        values |= {
            f"{stack}-layers": getattr(form, f"{stack}_layers"),
            f"{stack}-embed-dim": form.width,
            f"{stack}-ffn-embed-dim": form.feed_forward_of(stack),
            f"{stack}-attention-heads": form.heads,
        }
        flags += [f"--{stack}-normalize-before"] if form.pre_norm else []
        flags += [f"--{stack}-learned-pos"] if form.learned_positions else []
    words = [*more, *flags, *(f"--{name}={value}" for name, value in values.items())]
    arguments = options.parse_args_and_arch(options.get_training_parser(), words)
    arguments.share_all_embeddings = form.tied_embeddings == "all"  # the masked model's default is on
    if kind == "language":  # whose defaults for these are 512, whatever its width
        arguments.decoder_input_dim = arguments.decoder_output_dim = form.width
    return arguments


def fairseq_arguments(job: Job, on_cpu: bool) -> argparse.Namespace:
    training = job.training
    values: dict[str, object] = {
        "dataset-impl": "mmap",
        "dropout": training.dropout,
        "criterion": "label_smoothed_cross_entropy",
        "label-smoothing": getattr(training, "label_smoothing", 0),
        "optimizer": "adam",
        "adam-betas": "(0.9, 0.98)",
        "weight-decay": training.weight_decay,
        "clip-norm": training.clip_norm,
        "lr": training.learning_rate,
        "warmup-updates": training.warmup_updates,
        "max-update": training.max_updates,
        "max-tokens": training.batch_tokens // training.passes,
        "update-freq": training.passes,
        "required-batch-size-multiple": 1 if on_cpu else 8,
        "num-workers": 0,
        "data-buffer-size": 0,
        "distributed-world-size": job.devices,
        # It reduces gradients once an update, needs no device ids, and allows weights without a gradient.
        "ddp-backend": "legacy_ddp",
        "seed": job.seed,
    }
    if training.schedule == "linear":
        values |= {"lr-scheduler": "polynomial_decay", "total-num-update": training.max_updates}
    else:
        values |= {"lr-scheduler": "inverse_sqrt"}
    flags = ["--load-checkpoint-on-all-dp-ranks", *(["--cpu"] if on_cpu else [])]
    words = [str(job.data), *flags, *(f"--{name}={value}" for name, value in values.items())]
    return model_arguments(job.kind, job.languages, job.architecture, job.max_length, words)
