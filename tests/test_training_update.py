"""Our update is stock fairseq's, also when it is split for lack of memory."""

from dataclasses import replace
from functools import partial
from itertools import islice
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from amortized_nmt.errors import ExpectedError
from amortized_nmt.training import distributed
from amortized_nmt.training.collation import DirectEpochs
from amortized_nmt.training.launch import build_trainer, launch
from amortized_nmt.training.task import Task
from amortized_nmt.training.trainers import GpuTrainer, TaskTrainer
from runs import curves, flat_weights, interrupt_after, same_weights
from tiny import TinyCorpus
from training_speed import stock_trainer, updates_of
from updates import (
    FORMS,
    assert_same_update,
    assert_same_updates,
    brief_school,
    first_epoch,
    job_for,
    of_kind,
    student_job,
    weights_of,
)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return TinyCorpus(tmp_path_factory.mktemp("few"), pairs=150)


def both_trainers(job, task=Task):
    ours, arguments = build_trainer(job, task)
    return ours, stock_trainer(arguments)


@pytest.mark.parametrize("trainer", [TaskTrainer, GpuTrainer])
@pytest.mark.parametrize(("kind", "form"), FORMS)
def test_losses_gradients_and_weights_are_stock_fairseqs(few, tmp_path, monkeypatch, kind, form, trainer):
    monkeypatch.setattr("amortized_nmt.training.launch.TaskTrainer", trainer)
    job = job_for(few, form, weight_decay=0.1, warmup_updates=10, pass_tokens=250)
    ours, stock = both_trainers(*of_kind(kind, job, few, tmp_path))
    assert_same_updates(ours, stock, islice(updates_of(ours), 4))


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_padded_masked_loss_is_the_processors(few, tmp_path, monkeypatch, pre_norm):
    job = job_for(few, {"pre_norm": pre_norm}, warmup_updates=10, pass_tokens=250)
    plain = build_trainer(*of_kind("cmlm", job, few, tmp_path))[0]
    monkeypatch.setattr("amortized_nmt.training.launch.TaskTrainer", GpuTrainer)
    padded = build_trainer(*of_kind("cmlm", job, few, tmp_path))[0]
    assert_same_updates(padded, plain, islice(updates_of(padded), 4))


@pytest.fixture(scope="module")
def brief(few, tmp_path_factory):
    return brief_school(few, tmp_path_factory.mktemp("brief"))


@pytest.mark.parametrize("student", ["il", "q", "rl", "polish"])
def test_a_students_padded_loss_is_the_processors(brief, monkeypatch, student):
    plain = build_trainer(*student_job(brief, student, "cpu"))[0]
    monkeypatch.setattr("amortized_nmt.training.launch.TaskTrainer", GpuTrainer)
    padded = build_trainer(*student_job(brief, student, "cpu"))[0]
    work = padded.graphs.work

    def as_on_a_gpu(tensors):
        with mock.patch("amortized_nmt.training.real_tokens._keeps_padding", lambda _: True):
            work(tensors)

    padded.graphs.work = as_on_a_gpu
    assert_same_updates(padded, plain, (first_epoch(padded) * 4)[:4], 1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["autoregressive", "language", "cmlm"])
def test_a_padded_pass_reads_no_value_on_the_host(few, tmp_path, monkeypatch, kind, precision):
    class NoReading(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            name = operation.__name__.split(".")[0]
            assert name not in ("_local_scalar_dense", "nonzero", "index", "masked_select", "lift_fresh")
            return operation(*arguments, **options or {})

    monkeypatch.setattr("amortized_nmt.training.launch.TaskTrainer", GpuTrainer)
    monkeypatch.setattr("amortized_nmt.training.output_loss.KERNELS", None)
    job = job_for(few, {"tied_embeddings": "output"}, precision=precision)
    ours = build_trainer(*of_kind(kind, job, few, tmp_path))[0]
    batches = next(updates_of(ours))
    ours.task.prepare_update(batches, 0, ours.get_model())
    first = ours.train_step(batches)["loss"]
    monkeypatch.setattr(ours.graphs, "work", partial(run_within, NoReading(), ours.graphs.work))
    assert ours.train_step(batches)["loss"] == pytest.approx(first, rel=0.1)


def run_within(context, work, *arguments):
    with context:
        work(*arguments)


@pytest.mark.parametrize("kind", ["autoregressive", "language", "cmlm"])  # padded left, one side, right
def test_batches_are_those_of_fairseqs_collater(few, tmp_path, kind):
    ours = build_trainer(*of_kind(kind, job_for(few, {"tied_embeddings": "output"}), few, tmp_path))[0]
    own, theirs = (ours.get_train_iterator(1, disable_iterator_cache=True) for _ in range(2))
    theirs.__class__ = DirectEpochs.__base__
    torch.testing.assert_close(list(own.next_epoch_itr()), list(theirs.next_epoch_itr()), rtol=0, atol=0)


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
