"""Interrupt and compare training runs."""

import sys

import torch

from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.training.loop import TrainingLoop


def interrupt_after(monkeypatch, updates):
    """Returns the list of updates made, which goes on growing after the one interruption."""
    original, made, pending = TrainingLoop._update, [], [updates]

    def update(self, batches):
        if self.trainer.get_num_updates() in pending:
            pending.clear()
            raise KeyboardInterrupt
        made.append(self.trainer.get_num_updates())
        original(self, batches)

    monkeypatch.setattr(TrainingLoop, "_update", update)
    return made


def curves(model):
    return [
        {name: float(row[name]) for name in row if not name.endswith("seconds")}
        for row in read_tsv(model / "curves.tsv")
    ]


def same_weights(left, right):
    left, right = read_weights(left), read_weights(right)
    return all(torch.equal(left[name], right[name]) for name in left)


def flat_weights(model):
    # A key's bias has no true gradient, so Adam turns its rounding errors into whole steps.
    weights = read_weights(model)
    return torch.cat([weights[name].flatten() for name in sorted(weights) if "k_proj.bias" not in name])


def job_words(arguments):
    words = [sys.executable, "-m", "amortized_nmt.cli.job", "fine_tune", "--log", f"{arguments['model']}.log"]
    for name, value in (arguments | {"bleu": arguments["bleu"].as_param()}).items():
        words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
    return words
