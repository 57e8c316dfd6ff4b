"""What holds for `il`, `q` and `rl`: resuming, several devices, and failures."""

import math
import subprocess
from functools import partial
from itertools import pairwise

import pytest
import torch

from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.students.fine_tuning import FineTuningTask
from amortized_nmt.students.launch import fine_tune
from amortized_nmt.training import soap
from runs import curves, flat_weights, interrupt_after, job_words, same_weights
from tiny import TinyCorpus

SAMPLED = {"synthetic_share": 0.5, "synthetic_kind": "sampled"}
AVERAGED = {"untried_weight": 0.1, "embedding_rate": 0.3, "average_updates": 3}
each_student = pytest.mark.parametrize("student", ["il", "q", "rl"])


@pytest.mark.parametrize(
    ("student", "changes"),
    [("il", {}), ("q", {}), ("rl", {"optimiser": "adam", **SAMPLED}), ("rl", AVERAGED)],
    ids=str,
)
def test_a_run_interrupted_three_times_equals_an_unbroken_one(
    school, tmp_path, monkeypatch, student, changes
):
    monkeypatch.setattr(soap, "_FIRST_REFRESH", 2)  # so that rotations are stored too
    train = partial(school.train, student, training={"dropout": 0.1, "pass_tokens": 250}, **changes)
    whole = train(tmp_path / "whole")
    assert len(curves(whole)) >= 3
    epoch = int(curves(whole)[0]["updates"])
    # Within the first epoch, between two, and late, when γ has risen and the buffer is full.
    for done, stop in pairwise([0, 1, epoch, 11]):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            made = interrupt_after(patch, stop)
            train(tmp_path / "broken")
        assert made == list(range(done, stop))
    resumed = train(tmp_path / "broken")
    assert curves(resumed) == curves(whole)
    assert same_weights(resumed, whole)


@pytest.mark.parametrize("student", ["il", "rl"])
def test_the_starting_point_is_no_candidate_though_an_epoch_is_one_update(school, tmp_path, student):
    ruinous = {"batch_tokens": 16_384, "pass_tokens": 16_384, "max_updates": 3, "learning_rate": 0.1}
    model = school.train(student, tmp_path / "model", training=ruinous)
    start, *later = (row["valid_bleu"] for row in curves(model))
    assert start > max(later)
    assert not same_weights(model, school.teachers[0])


@each_student
def test_a_killed_job_resumes_to_the_same_weights(school, tmp_path, student):
    training = {"dropout": 0.1, "max_updates": 24}
    whole = school.train(student, tmp_path / "whole", training=training)
    arguments = school.arguments(student, tmp_path / "killed", training=training)
    with subprocess.Popen(job_words(arguments), stderr=subprocess.PIPE, text=True) as job:
        assert any("epoch 2," in line for line in job.stderr)
        job.kill()
    assert not arguments["model"].exists()
    assert "resuming at update" in subprocess.run(job_words(arguments), capture_output=True, text=True).stderr
    assert curves(arguments["model"]) == curves(whole)
    assert same_weights(arguments["model"], whole)


# At λ = 0, the first errors of an anchored q are mostly rounding, which Adam would magnify in the same way.
# So are those of the options that rl does not complete, and here it completes them all.
@pytest.mark.parametrize(
    ("student", "pass_tokens", "changes"),
    [
        ("il", 250, {}),
        ("q", 500, {"trace_decay": 0.9}),
        ("q", 250, {"form": "plain"}),
        (
            "rl",
            500,
            {
                "rollout_precision": "fp32",
                "options": 2,
                "deviations": 40,
                "margin": 100,
                **SAMPLED,
                **AVERAGED,
            },
        ),
    ],
    ids=["il, dealing batches", "q, dealing rows", "one-step q, dealing batches", "rl"],
)
def test_two_processes_make_the_updates_of_one(school, forward, tmp_path, student, pass_tokens, changes):
    training = {"max_updates": 8, "pass_tokens": pass_tokens}
    one, two = (
        school.train(student, tmp_path / str(count), devices=count, training=training, **changes)
        for count in (1, 2)
    )
    assert len(curves(one)) >= 2
    for ours, theirs in zip(curves(two), curves(one), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)
    update = flat_weights(one) - flat_weights(forward.folder)
    assert (flat_weights(two) - flat_weights(one)).norm() < 1e-3 * update.norm()


@each_student
def test_a_nan_loss_fails_and_the_last_checkpoint_stays(school, tmp_path, monkeypatch, student):
    original = FineTuningTask.train_step

    def poisoned(self, sample, model, criterion, optimizer, update_num, **options):
        if update_num == 4:
            model.decoder.layers[0].fc1.bias.data[:] = math.nan
        return original(self, sample, model, criterion, optimizer, update_num, **options)

    monkeypatch.setattr(FineTuningTask, "train_step", poisoned)
    with pytest.raises(ExpectedError, match=rf"NaN after update 4.* in {student}\.training"):
        school.train(student, tmp_path / "model", **({"p": 0} if student == "il" else {}))
    (checkpoint,) = tmp_path.glob("model.state/*/last.pt")
    assert torch.load(checkpoint)["model"]["decoder.layers.0.fc1.bias"].isfinite().all()
    assert not (tmp_path / "model").exists()


@each_student
def test_bf16_follows_fp32(school, tmp_path, student):
    # In a second round, each of rl's runs would learn from outputs of its own.
    one_round = {"round_sentences": 120} if student == "rl" else {}
    fp32, bf16 = (
        curves(
            school.train(
                student, tmp_path / name, training={"precision": name, "max_updates": 3}, **one_round
            )
        )[-1]
        for name in ("fp32", "bf16")
    )
    assert not one_round or bf16["epoch"] == 1
    assert bf16["train_loss"] != fp32["train_loss"]
    assert bf16["train_loss"] == pytest.approx(fp32["train_loss"], rel=0.1)


def test_a_teacher_with_another_vocabulary_is_refused_by_name(school, tmp_path):
    stranger = TinyCorpus(tmp_path, pairs=150).train(tmp_path / "stranger", ["en", "de"], max_updates=1)
    arguments = school.arguments("il", tmp_path / "model") | {"teachers": [school.teachers[0], stranger]}
    with pytest.raises(UserError, match=r"forward and .*stranger have different vocabularies"):
        fine_tune(**arguments)
