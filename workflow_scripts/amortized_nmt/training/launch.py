"""Train one model with fairseq, and publish it as a model folder."""

import argparse
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import torch
from fairseq import utils as fairseq_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.trainer import Trainer

from amortized_nmt import __version__
from amortized_nmt.search.devices import choose_device, choose_precision
from amortized_nmt.settings.schema import Architecture, BleuForLanguage
from amortized_nmt.settings.training import Optimisation, Training
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.resume import fingerprint, run_resumably
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.training import cpu_speed, distributed, signals
from amortized_nmt.training.arguments import fairseq_arguments
from amortized_nmt.training.loop import History, TrainingLoop
from amortized_nmt.training.task import Job, Task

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
    search_precision: str = "fp32",
) -> None:
    """By maximum likelihood, from scratch. A `search_precision` that the device lacks is refused first."""
    choose_precision(search_precision, choose_device(device))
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
    subwords, languages = start / model_folder.SUBWORDS, [origin.source, origin.target]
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
        cpu_speed.speed_up(model)
    return Trainer(config, task, model.to(task.device), task.build_criterion(config.criterion)), arguments


def _train_and_publish(job: Job, make_task: TaskMaker, checkpoint: Path) -> None:
    trainer, arguments = build_trainer(job, make_task)
    history, task = TrainingLoop(trainer, checkpoint).run(), trainer.task
    if distributed.rank() > 0:
        return
    trained = {name for name, _ in trainer.get_model().named_parameters()}
    description = model_folder.ModelDescription(
        source=job.languages[0],
        target=job.languages[1],
        max_length=job.max_length,
        subwords_sha256=task.vocabulary.checksum,
        blank_tokens=task.blank_tokens,
        architecture=job.architecture.model_dump(),
        training={
            "settings": job.training.model_dump(),
            "method": task.method_settings(),
            "seed": job.seed,
            "device": task.device.type,
            "precision": task.precision,
            "parameters": sum(each.numel() for name, each in history.best_weights.items() if name in trained),
            "selected": history.curves[history.best],
            "seconds": history.seconds,
            "release": __version__,
        },
        kind=job.kind,
    )
    with publishing(job.model) as draft:
        draft.mkdir()
        model_folder.write_description(draft, description)
        shutil.copyfile(job.subwords, draft / model_folder.SUBWORDS)
        for language in job.languages:
            task.vocabulary.write_fairseq_dictionary(draft / f"dict.{language}.txt")
        _write_weights(draft / model_folder.WEIGHTS, arguments, history)
        rows = [list(row.values()) for row in history.curves]
        write_tsv(draft / model_folder.CURVES, list(history.curves[0]), rows)


def _write_weights(path: Path, arguments: argparse.Namespace, history: History) -> None:
    """A checkpoint that stock fairseq loads, without the optimiser or any path."""
    plain = {
        name: value
        for name, value in vars(arguments).items()
        if isinstance(value, int | float | str | list | None)
    }
    updates = history.curves[history.best]["updates"]
    checkpoint = {
        "args": argparse.Namespace(**{**plain, "data": ".", "distributed_world_size": 1}),
        "model": history.best_weights,
        "optimizer_history": [{"lr_scheduler_state": {}, "num_updates": updates}],
        "extra_state": {},
    }
    with path.open("wb") as file:
        torch.save(checkpoint, file)
