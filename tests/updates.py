"""Our trainers beside stock fairseq's, on a small part of the tiny corpus."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from amortized_nmt.models import Model
from amortized_nmt.nat.masked_model import MaskedTask
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.nat import MaskedTraining
from amortized_nmt.settings.teachers import Polish
from amortized_nmt.settings.training import Training
from amortized_nmt.students.fine_tuning import Lesson
from amortized_nmt.students.launch import STUDENTS
from amortized_nmt.training.binarize import binarize_language
from amortized_nmt.training.language import LanguageTask
from amortized_nmt.training.launch import job_from
from amortized_nmt.training.polish import PolishTask
from amortized_nmt.training.task import Job, Task
from school import GAMMA, School
from tiny import FORM, MAX_LENGTH, TRAINING

FORMS = [
    ("autoregressive", {}),
    ("autoregressive", {"pre_norm": False, "tied_embeddings": "none", "learned_positions": 200}),
    ("autoregressive", {"encoder_feed_forward": 96}),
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
        if weight.grad is None:  # frozen
            assert own[name].grad is None, name
            continue
        error = float((own[name].grad - weight.grad).norm() / weight.grad.norm().clamp(min=1e-30))
        assert error <= tolerance, f"update {ours.get_num_updates()}: {name}'s gradient is off by {error:.2g}"


def assert_same_updates(ours, stock, updates, tolerance=1e-4):
    before = {name: weight.detach().clone() for name, weight in weights_of(stock).items()}
    for batches in updates:
        for trainer in (ours, stock):
            if isinstance(trainer.task, Task):
                trainer.task.prepare_update(batches, trainer.get_num_updates(), trainer.get_model())
        assert_same_update(ours, stock, batches, tolerance)
    own = weights_of(ours)
    for name, weight in weights_of(stock).items():
        error = float(((own[name] - weight).norm() / (weight - before[name]).norm()).detach())
        assert error < 10 * tolerance, f"{name}'s change is off by {error:.2g}"


def brief_school(few, folder):
    teachers = [
        Model(few.train(folder / name, languages, max_updates=40), "cpu")
        for name, languages in [("forward", ["de", "en"]), ("reverse", ["en", "de"])]
    ]
    return School(few, *teachers, folder)


def student_job(school, student, device, **changes):
    what = (
        school.data,
        school.valid,
        BleuForLanguage(language="en"),
        1,
        Path("unused"),
        Path("unused"),
        device,
    )
    if student == "polish":
        point = Polish(training={"warmup_updates": 2, "batch_tokens": 250, "dropout": 0, "precision": "fp32"})
        task = partial(PolishTask, settings=point, start=school.teachers[0])
        return job_from(school.teachers[0], point.training, *what), task
    section, task = STUDENTS[student]
    point = section.model_validate_json(school.settings(student, {"pass_tokens": 250}, **changes))
    lesson = Lesson(school.teachers[0], school.teachers, GAMMA, school.stored)
    return job_from(school.teachers[0], point.training, *what), partial(task, settings=point, lesson=lesson)


def first_epoch(trainer):
    trainer.task.prepare_epoch(1, trainer.get_model())
    epochs = trainer.get_train_iterator(1, load_dataset=not trainer.task.new_data_each_epoch)
    batches = list(epochs.next_epoch_itr())
    return [batches[start : start + 2] for start in range(0, len(batches), 2)]
