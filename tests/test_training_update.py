"""Our update is stock fairseq's, also when it is split for lack of memory."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch

from amortized_nmt.errors import ExpectedError
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import Training
from amortized_nmt.training import distributed
from amortized_nmt.training.binarize import binarize_language
from amortized_nmt.training.language import LanguageTask
from amortized_nmt.training.launch import build_trainer, launch
from amortized_nmt.training.task import Job, Task
from runs import curves, flat_weights, interrupt_after, same_weights
from tiny import FORM, MAX_LENGTH, TRAINING, TinyCorpus
from training_speed import stock_trainer, updates_of


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return TinyCorpus(tmp_path_factory.mktemp("few"), pairs=150)


def job_for(few, form=None, model=Path("unused"), **training):
    settings = Architecture(**FORM | (form or {})), Training(**TRAINING | training)
    what = few.data, few.texts["valid"], few.subwords, ["de", "en"], *settings, BleuForLanguage(language="en")
    return Job(*what, MAX_LENGTH, 1, model.with_suffix(".state"), model, "cpu", 1e-9)


def both_trainers(job, task=Task):
    ours, arguments = build_trainer(job, task)
    return ours, stock_trainer(arguments)


def weights_of(trainer):
    # A key's bias has no true gradient, so Adam turns its rounding errors into whole steps.
    return {name: each for name, each in trainer.get_model().named_parameters() if "k_proj.bias" not in name}


def assert_same_update(ours, stock, batches, tolerance):
    losses = [float(trainer.train_step(batches)["loss"]) for trainer in (ours, stock)]
    assert losses[0] == pytest.approx(losses[1], abs=max(0.0011, tolerance / 5))  # logged to three places
    own = weights_of(ours)
    for name, weight in weights_of(stock).items():
        assert (own[name].grad - weight.grad).norm() <= tolerance * weight.grad.norm(), name


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("autoregressive", {}),
        ("autoregressive", {"pre_norm": False, "tied_embeddings": "none", "learned_positions": 200}),
        ("language", {"tied_embeddings": "output"}),
    ],
)
def test_losses_gradients_and_weights_are_stock_fairseqs(few, tmp_path, kind, form):
    job, task = job_for(few, form, weight_decay=0.1, warmup_updates=10), Task
    if kind == "language":
        job, task = replace(job, kind=kind, data=tmp_path / "text", languages=["en", "en"]), LanguageTask
        binarize_language(few.texts["train"][1:], "en", few.subwords, MAX_LENGTH, job.data)
        (job.data / "dict.txt").write_bytes((job.data / "dict.en.txt").read_bytes())
    ours, stock = both_trainers(job, task)
    before = {name: weight.detach().clone() for name, weight in weights_of(stock).items()}
    for batches in islice(updates_of(ours), 4):
        assert_same_update(ours, stock, batches, 1e-4)
    own = weights_of(ours)
    for name, weight in weights_of(stock).items():
        assert (own[name] - weight).norm() < 1e-3 * (weight - before[name]).norm(), name


@pytest.fixture(scope="module")
def trainers(few):
    return both_trainers(job_for(few, warmup_updates=20))


@pytest.fixture
def resumed(trainers, tmp_path):
    """Ours, from a checkpoint that stock fairseq has just written, and stock fairseq."""
    ours, stock = trainers
    stock.train_step(next(updates_of(ours)))
    stock.consolidate_optimizer()
    torch.save(stock.state_dict(), tmp_path / "last.pt")
    ours.load_checkpoint(str(tmp_path / "last.pt"), reset_meters=True)
    return ours, stock


def test_a_checkpoint_of_fairseqs_own_optimiser_resumes(resumed):
    ours, stock = resumed
    assert_same_update(ours, stock, next(updates_of(ours)), 1e-4)
    torch.testing.assert_close(weights_of(ours), weights_of(stock), atol=2e-5, rtol=0)


def test_bf16_gradients_are_near_those_of_fp32(resumed, monkeypatch):
    ours, stock = resumed
    monkeypatch.setattr(ours.task, "precision", "bf16")
    assert_same_update(ours, stock, next(updates_of(ours)), 0.15)


def test_with_dropout_the_curve_is_stock_fairseqs_within_noise(resumed, monkeypatch):
    for trainer in resumed:
        for name, module in trainer.get_model().named_modules():
            if name.endswith(".dropout_module") and "attn" not in name:  # what `--dropout` sets
                monkeypatch.setattr(module, "p", 0.3)
    for batches in islice(updates_of(resumed[0]), 8):
        own, theirs = (float(trainer.train_step(batches)["loss"]) for trainer in resumed)
        assert own == pytest.approx(theirs, rel=0.02)


class CrampedTask(Task):
    """In the last process, a pass over `room` tokens fails, and leaves its gradient behind."""

    room, failures = 60, 0

    def train_step(self, sample, model, criterion, optimizer, **options):
        def backward(loss):
            loss.backward()
            if sample["target"].numel() > self.room and distributed.rank() == distributed.world_size() - 1:
                CrampedTask.failures += 1
                raise torch.OutOfMemoryError("CUDA out of memory")

        optimizer.backward = backward
        return super().train_step(sample, model, criterion, optimizer, **options)


def test_a_process_that_runs_out_of_memory_splits_its_batch_and_makes_the_same_update(few, tmp_path):
    whole, split = (job_for(few, model=tmp_path / name, max_updates=3, pass_tokens=125) for name in "ab")
    launch(whole, Task)
    launch(replace(split, devices=2), CrampedTask)
    assert curves(split.model)[0]["train_loss"] == pytest.approx(curves(whole.model)[0]["train_loss"], 1e-3)
    torch.testing.assert_close(flat_weights(split.model), flat_weights(whole.model), atol=2e-5, rtol=0)


def test_a_split_is_remembered_across_a_restart(few, tmp_path, monkeypatch):
    settings = {"max_updates": 4, "dropout": 0.2, "batch_tokens": 120}
    whole, broken = (job_for(few, model=tmp_path / name, **settings) for name in "ab")
    monkeypatch.setattr(CrampedTask, "failures", 0)
    launch(whole, CrampedTask)
    failures = CrampedTask.failures
    interrupt_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        launch(broken, CrampedTask)
    launch(broken, CrampedTask)
    assert 0 < failures < 4
    assert CrampedTask.failures == 2 * failures
    assert same_weights(broken.model, whole.model)


def test_a_sentence_that_does_not_fit_is_refused(few, tmp_path, monkeypatch):
    monkeypatch.setattr(CrampedTask, "room", 0)
    with pytest.raises(ExpectedError, match=r"one sentence of \d+ tokens does not fit in memory"):
        launch(job_for(few, model=tmp_path / "model"), CrampedTask)
