"""Train one model with fairseq, and publish it as a model folder."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy
from fairseq import utils as fairseq_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.trainer import Trainer

from amortized_nmt.search.devices import choose_device, choose_precision
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import Optimisation, Training
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.resume import fingerprint, run_resumably
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.training import distributed, dropout, signals
from amortized_nmt.training.arguments import fairseq_arguments
from amortized_nmt.training.loop import TrainingLoop
from amortized_nmt.training.saving import write_model
from amortized_nmt.training.task import Job, Task
from amortized_nmt.training.trainers import GpuTrainer, TaskTrainer

ALGORITHM_VERSION = 1
"""Raise it when a checkpoint from the earlier code must not be resumed."""

TaskMaker = Callable[[Any, Job], Task]
"""From fairseq's settings of the task, and the job. It is pickled for other processes."""


def train(
    data: Path,
    valid: list[Path],
    subwords: Path,
    languages: list[str],
    architecture: Architecture,
    training: Training,
    bleu: BleuForLanguage,
    max_length: int,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
    search_precision: Sequence[str] = (),
) -> None:
    """By maximum likelihood, from scratch. A `search_precision` that the device lacks is refused first."""
    for precision in search_precision:
        choose_precision(precision, choose_device(device))
    what = (data, valid, subwords, languages, architecture, training, bleu, max_length, seed)
    launch(Job(*what, state, model, device, checkpoint_minutes, devices), Task)


def job_from(
    start: Path,
    training: Optimisation,
    data: Path,
    valid: list[Path],
    bleu: BleuForLanguage,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
) -> Job:
    """A job with the languages, vocabulary, architecture and kind of the model `start`."""
    origin = model_folder.read_description(start)
    subwords, languages = model_folder.vocabulary_file(start), [origin.source, origin.target]
    form = Architecture(**origin.architecture)
    what = (data, valid, subwords, languages, form, training, bleu, origin.max_length, seed)
    return Job(*what, state, model, device, checkpoint_minutes, devices, origin.kind)


def launch(job: Job, make_task: TaskMaker, settings: object = None, inputs: Sequence[Path] = ()) -> None:
    """Continue from any checkpoint of the same job, and the same `settings` and `inputs` of its task."""
    sections = [section.as_param() for section in (job.architecture, job.training, job.bleu)]
    key = fingerprint(
        [ALGORITHM_VERSION, job.languages, job.max_length, job.seed, sections, settings],
        [job.data, job.subwords, *job.valid, *inputs],
    )

    def train_in(folder: Path) -> None:
        work = partial(_train_and_publish, job, make_task, folder / "last.pt")
        with signals.listening():
            distributed.run_on_devices(work, choose_device(job.device), job.devices)

    run_resumably(job.state, key, job.model, train_in)


def build_trainer(job: Job, make_task: TaskMaker) -> tuple[Trainer, argparse.Namespace]:
    arguments = fairseq_arguments(job, on_cpu=choose_device(job.device).type == "cpu")
    config = convert_namespace_to_omegaconf(arguments)
    metrics.reset()
    numpy.random.seed(job.seed)
    fairseq_utils.set_torch_seed(job.seed)
    task = make_task(config.task, job)
    model = task.build_model(config.model)
    if arguments.cpu:
        dropout.use_random_bits(model)
    trainer = TaskTrainer if arguments.cpu else GpuTrainer
    return trainer(config, task, model.to(task.device), task.build_criterion(config.criterion)), arguments


def _train_and_publish(job: Job, make_task: TaskMaker, checkpoint: Path) -> None:
    trainer, arguments = build_trainer(job, make_task)
    history, task = TrainingLoop(trainer, checkpoint).run(), trainer.task
    if distributed.rank() > 0:
        return
    task.conclude(history.curves[history.best])
    trained = {name for name, _ in trainer.get_model().named_parameters()}
    record = {
        "settings": job.training.model_dump(),
        "method": task.method_settings(),
        "seed": job.seed,
        "device": " and ".join(dict.fromkeys(device for device, _ in history.attempts)),
        "precision": " and ".join(dict.fromkeys(precision for _, precision in history.attempts)),
        "parameters": sum(each.numel() for name, each in history.best_weights.items() if name in trained),
        "selected": history.curves[history.best],
        "seconds": history.seconds,
    }
    with publishing(job.model) as draft:
        what = job.kind, job.languages, job.architecture, job.max_length, job.subwords
        write_model(draft, *what, arguments, history.best_weights, record)
        rows = [list(row.values()) for row in history.curves]
        write_tsv(draft / model_folder.CURVES, list(history.curves[0]), rows)
