"""Our trainers beside stock fairseq's, on a small part of the tiny corpus."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from amortized_nmt.nat.masked_model import MaskedTask
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.nat import MaskedTraining
from amortized_nmt.settings.training import Training
from amortized_nmt.training.binarize import binarize_language
from amortized_nmt.training.language import LanguageTask
from amortized_nmt.training.task import Job, Task
from tiny import FORM, MAX_LENGTH, TRAINING

FORMS = [
    ("autoregressive", {}),
    ("autoregressive", {"pre_norm": False, "tied_embeddings": "none", "learned_positions": 200}),
    ("language", {"tied_embeddings": "output"}),
]


def job_for(few, form=None, model=Path("unused"), device="cpu", **training):
    settings = Architecture(**FORM | (form or {})), Training(**TRAINING | training)
    what = few.data, few.texts["valid"], few.subwords, ["de", "en"], *settings, BleuForLanguage(language="en")
    return Job(*what, MAX_LENGTH, 1, model.with_suffix(".state"), model, device, 1e-9)


def of_kind(kind, job, few, folder):
    """The job and its task."""
    if kind == "language":
        job = replace(job, kind=kind, data=folder / "text", languages=["en", "en"])
        binarize_language(few.texts["train"][1:], "en", few.subwords, MAX_LENGTH, job.data)
        (job.data / "dict.txt").write_bytes((job.data / "dict.en.txt").read_bytes())
        return job, LanguageTask
    if kind == "cmlm":
        return replace(job, kind=kind), partial(MaskedTask, masked_training=MaskedTraining())
    return job, Task


def weights_of(trainer):
    # A key's bias has no true gradient, so Adam turns its rounding errors into whole steps.
    return {name: each for name, each in trainer.get_model().named_parameters() if "k_proj.bias" not in name}


def assert_same_update(ours, stock, batches, tolerance):
    losses = [float(trainer.train_step(batches)["loss"]) for trainer in (ours, stock)]
    assert abs(losses[0] - losses[1]) <= max(0.0011, tolerance / 5), losses  # logged to three places
    own = weights_of(ours)
    for name, weight in weights_of(stock).items():
        error = float((own[name].grad.cpu() - weight.grad.cpu()).norm() / weight.grad.norm().cpu())
        assert error <= tolerance, f"update {ours.get_num_updates()}: {name}'s gradient is off by {error:.2g}"


def assert_same_updates(ours, stock, updates, tolerance=1e-4):
    before = {name: weight.detach().clone() for name, weight in weights_of(stock).items()}
    for batches in updates:
        ours.task.prepare_update(batches, ours.get_num_updates(), ours.get_model())
        assert_same_update(ours, stock, batches, tolerance)
    own = weights_of(ours)
    for name, weight in weights_of(stock).items():
        error = float(((own[name].to(weight) - weight).norm() / (weight - before[name]).norm()).detach())
        assert error < 10 * tolerance, f"{name}'s change is off by {error:.2g}"
