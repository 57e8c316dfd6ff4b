"""Our settings as a `fairseq-train` command line."""

import argparse

from fairseq import options

from amortized_nmt.tokens import length_cap
from amortized_nmt.training.task import Job

_TYING = {"all": ["--share-all-embeddings"], "output": ["--share-decoder-input-output-embed"], "none": []}


def fairseq_arguments(job: Job, on_cpu: bool) -> argparse.Namespace:
    languages, architecture, training = job.languages, job.architecture, job.training
    positions = max(1024, length_cap(job.max_length) + 2)
    values: dict[str, object] = {
        "task": "translation",
        "source-lang": languages[0],
        "target-lang": languages[1],
        "dataset-impl": "mmap",
        "max-source-positions": positions,
        "max-target-positions": positions,
        "arch": "transformer",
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
    if job.kind == "cmlm":
        values |= {"task": "translation_lev", "arch": "cmlm_transformer", "criterion": "nat_loss"}
        values |= {"noise": "random_mask"}
    if training.schedule == "linear":
        values |= {"lr-scheduler": "polynomial_decay", "total-num-update": training.max_updates}
    else:
        values |= {"lr-scheduler": "inverse_sqrt"}
    flags = [*_TYING[architecture.tied_embeddings], *(["--cpu"] if on_cpu else [])]
    flags += ["--load-checkpoint-on-all-dp-ranks"]
    for stack, layers in (("encoder", architecture.encoder_layers), ("decoder", architecture.decoder_layers)):
        values |= {
            f"{stack}-layers": layers,
            f"{stack}-embed-dim": architecture.width,
            f"{stack}-ffn-embed-dim": architecture.feed_forward,
            f"{stack}-attention-heads": architecture.heads,
        }
        flags += [f"--{stack}-normalize-before"] if architecture.pre_norm else []
    words = [str(job.data), *flags, *(f"--{name}={value}" for name, value in values.items())]
    arguments = options.parse_args_and_arch(options.get_training_parser(), words)
    arguments.share_all_embeddings = architecture.tied_embeddings == "all"  # the masked model's default is on
    return arguments
