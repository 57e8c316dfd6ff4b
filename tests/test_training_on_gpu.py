"""On a GPU, graphs make the updates that stock fairseq does, and wait for the device once in each."""

import math
import warnings
from dataclasses import replace
from functools import partial
from itertools import islice

import pytest
import torch

from amortized_nmt.nat.minimum_risk import MinimumRiskTask, Start
from amortized_nmt.settings.nat import MaskedTraining, MinimumRisk
from amortized_nmt.training.launch import build_trainer, job_from, launch
from amortized_nmt.training.splitting import update_within_memory
from amortized_nmt.training.task import Task
from runs import curves, flat_weights, interrupt_after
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
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda"
ROUNDING = 3e-3  # one unit on the other side of a ReLU moves a gradient by more than a sum's rounding does


@pytest.fixture(autouse=True)
def with_graphs(monkeypatch):
    monkeypatch.setenv("AMORTIZED_NMT_GRAPHS", "1")


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return TinyCorpus(tmp_path_factory.mktemp("few"), pairs=150)


@pytest.fixture(scope="module")
def brief(few, tmp_path_factory):
    return brief_school(few, tmp_path_factory.mktemp("brief"))


def job_on_gpu(few, form=None, **changes):
    return job_for(few, form, device=DEVICE, **{"learning_rate": 1e-3, "pass_tokens": 250} | changes)


def twice_over(trainer):
    """Updates of which the second half are all replays."""
    return list(islice(updates_of(trainer), 3)) * 2


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize(("kind", "form"), FORMS)
def test_updates_are_stock_fairseqs(few, tmp_path, monkeypatch, kind, form, graphs):
    monkeypatch.setenv("AMORTIZED_NMT_GRAPHS", str(int(graphs)))
    job = job_on_gpu(few, form, weight_decay=0.1, warmup_updates=10)
    ours, arguments = build_trainer(*of_kind(kind, job, few, tmp_path))
    assert_same_updates(ours, stock_trainer(arguments), twice_over(ours), ROUNDING)
    assert len(ours.graphs.captured) > 1 if graphs else not ours.graphs.captured


def test_bf16_gradients_are_near_those_of_fp32(few):
    ours, arguments = build_trainer(job_on_gpu(few, precision="bf16", learning_rate=1e-6), Task)
    stock = stock_trainer(arguments)
    for batches in twice_over(ours):
        assert_same_update(ours, stock, batches, 0.2)


def test_the_masked_loss_is_that_of_fairseqs_modules(few, tmp_path):
    job = of_kind("cmlm", job_on_gpu(few, warmup_updates=10), few, tmp_path)
    ours, plain = (build_trainer(*job)[0] for _ in range(2))
    plain._is_padded = False
    assert_same_updates(ours, plain, twice_over(ours), ROUNDING)


@pytest.mark.parametrize("student", ["il", "q", "rl", "polish"])
def test_a_students_graphs_give_its_plain_loss(brief, monkeypatch, student):
    ours, plain = (build_trainer(*student_job(brief, student, DEVICE))[0] for _ in range(2))
    plain._is_padded, forward = False, plain.get_criterion().forward

    def without_padding(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("amortized_nmt.training.real_tokens._keeps_padding", lambda _: False)
            return forward(*arguments)

    plain.get_criterion().forward = without_padding
    assert_same_updates(ours, plain, first_epoch(ours)[:2] * 3, ROUNDING)


def test_dropout_follows_the_updates_seed(few):
    ours = build_trainer(job_on_gpu(few, dropout=0.3, learning_rate=1e-12), Task)[0]
    batches, losses = next(updates_of(ours)), []
    for update in (0, 1, 2, 0, 1):
        ours.set_num_updates(update)
        losses.append(ours.train_step(batches)["loss"])
    assert min(abs(losses[1] - losses[2]), abs(losses[0] - losses[1])) > 1e-4, losses
    assert losses[3:] == pytest.approx(losses[:2], abs=1e-5)  # a replay draws what a first pass does


@pytest.mark.parametrize("kind", ["autoregressive", "cmlm"])
def test_an_update_waits_once(few, tmp_path, kind):
    ours = build_trainer(*of_kind(kind, job_on_gpu(few, precision="bf16", dropout=0.1), few, tmp_path))[0]
    batches = next(updates_of(ours))
    ours.task.prepare_update(batches, 0, ours.get_model())
    ours.train_step(batches)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            ours.train_step(batches)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [(each.filename, each.lineno) for each in caught if "called a synchronizing" in str(each.message)]
    assert len(waits) <= 1, waits


def test_running_out_of_memory_in_a_capture_splits_the_update(few):
    ours, whole = (build_trainer(job_on_gpu(few), Task)[0] for _ in range(2))
    batches, work, calls = next(updates_of(ours)), ours.graphs.work, []

    def cramped(tensors):
        work(tensors)
        calls.append(None)
        if len(calls) == 2:  # the first capture
            raise torch.OutOfMemoryError("CUDA out of memory")

    ours.graphs.work = cramped
    for _ in range(2):
        logged, _ = update_within_memory(ours, batches, 10_000)
        assert logged["loss"] == pytest.approx(whole.train_step(batches)["loss"], abs=1e-3)


def test_a_resumed_run_is_an_unbroken_one(few, tmp_path, monkeypatch):
    settings = {"max_updates": 8, "dropout": 0.2, "warmup_updates": 4}
    whole, broken = (job_on_gpu(few, model=tmp_path / name, **settings) for name in "ab")
    launch(whole, Task)
    interrupt_after(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        launch(broken, Task)
    launch(broken, Task)
    assert curves(broken.model)[-1]["train_loss"] == pytest.approx(
        curves(whole.model)[-1]["train_loss"], 1e-4
    )
    assert (flat_weights(broken.model) - flat_weights(whole.model)).abs().mean() < 1e-6


@pytest.mark.parametrize("method", ["il", "q", "rl", "language", "cmlm", "risk"])
def test_a_job_trains_validates_and_resumes_in_bf16(few, brief, tmp_path, monkeypatch, method):
    if method in ("il", "q", "rl"):
        job, task = student_job(brief, method, DEVICE)
    elif method == "risk":
        start = few.pretrain(tmp_path / "start", max_updates=2)
        settings = MinimumRisk(hypotheses=2, rollout_passes=2, baseline="critic")
        job = job_from(
            start, settings.training, few.data, few.texts["valid"], job_for(few).bleu, 1, start, start
        )
        task = partial(
            MinimumRiskTask, masked_training=MaskedTraining(), settings=settings, start=Start(start)
        )
    else:
        job, task = of_kind(method, job_on_gpu(few, {"tied_embeddings": "output"}), few, tmp_path)
    changes = {"precision": "bf16", "max_updates": 4, "warmup_updates": 2, "batch_tokens": 250}
    where = {"state": tmp_path / "state", "model": tmp_path / "model", "device": DEVICE}
    job = replace(job, training=job.training.model_copy(update=changes), checkpoint_minutes=1e-9, **where)
    interrupt_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        launch(job, task)
    launch(job, task)
    assert all(map(math.isfinite, curves(job.model)[-1].values())), curves(job.model)
