"""Train one model with fairseq, and publish it as a model folder."""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy
import torch
from fairseq import utils as fairseq_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer

from amortized_nmt import __version__
from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.search.devices import choose_device, choose_precision, has_fast_bf16
from amortized_nmt.settings.schema import Architecture, BleuForLanguage, Training
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.resume import fingerprint, resume_state
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.training import cpu_speed
from amortized_nmt.training.arguments import fairseq_arguments
from amortized_nmt.training.loop import History, TrainingLoop
from amortized_nmt.training.validation import Validator

ALGORITHM_VERSION = 1
"""Raise it when a checkpoint from the earlier code must not be resumed."""


class LikelihoodTask(TranslationTask):
    """fairseq's translation task, with the forward pass in bf16 if asked. Weights stay in fp32."""

    use_bf16 = False

    def train_step(self, sample: Any, model: Any, criterion: Any, *arguments: Any, **options: Any) -> Any:
        def criterion_in_precision(model: Any, sample: Any) -> Any:
            with torch.autocast(sample["target"].device.type, torch.bfloat16, enabled=self.use_bf16):
                return criterion(model, sample)

        return super().train_step(sample, model, criterion_in_precision, *arguments, **options)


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
) -> None:
    """Train from `languages[0]` to `languages[1]`, continuing from any checkpoint of the same job."""
    chosen_device = choose_device(device)
    fastest = "bf16" if has_fast_bf16(chosen_device) else "fp32"
    precision = choose_precision(
        fastest if training.precision == "auto" else training.precision, chosen_device
    )
    vocabulary = Vocabulary(subwords)
    validate = Validator(valid, vocabulary, architecture, bleu, max_length, chosen_device)
    on_cpu = chosen_device.type == "cpu"
    arguments = fairseq_arguments(data, languages, architecture, training, max_length, seed, on_cpu)
    trainer = _build_trainer(arguments, precision)

    sections = [section.as_param() for section in (architecture, training, bleu)]
    key = fingerprint([ALGORITHM_VERSION, languages, max_length, seed, sections], [data, subwords, *valid])
    with resume_state(state, key) as folder:
        history = TrainingLoop(trainer, validate, training, folder / "last.pt", checkpoint_minutes).run()
        description = model_folder.ModelDescription(
            source=languages[0],
            target=languages[1],
            max_length=max_length,
            subwords_sha256=vocabulary.checksum,
            blank_tokens=validate.blank_tokens,
            architecture=architecture.model_dump(),
            training={
                "settings": training.model_dump(),
                "seed": seed,
                "device": chosen_device.type,
                "precision": precision,
                "parameters": sum(parameter.numel() for parameter in trainer.get_model().parameters()),
                "selected": history.curves[history.best],
                "seconds": history.seconds,
                "release": __version__,
            },
        )
        with publishing(model) as draft:
            draft.mkdir()
            model_folder.write_description(draft, description)
            shutil.copyfile(subwords, draft / model_folder.SUBWORDS)
            for language in languages:
                vocabulary.write_fairseq_dictionary(draft / f"dict.{language}.txt")
            _write_weights(draft / model_folder.WEIGHTS, arguments, history)
            rows = [list(row.values()) for row in history.curves]
            write_tsv(draft / model_folder.CURVES, list(history.curves[0]), rows)


def _build_trainer(arguments: argparse.Namespace, precision: str) -> Trainer:
    config = convert_namespace_to_omegaconf(arguments)
    metrics.reset()
    numpy.random.seed(arguments.seed)
    fairseq_utils.set_torch_seed(arguments.seed)
    task = LikelihoodTask.setup_task(config.task)
    task.use_bf16 = precision == "bf16"
    network = task.build_model(config.model)
    if arguments.cpu:
        cpu_speed.speed_up(network)
    return Trainer(config, task, network, task.build_criterion(config.criterion))


def _write_weights(path: Path, arguments: argparse.Namespace, history: History) -> None:
    """A checkpoint that stock fairseq loads, without the optimiser or any path."""
    plain = {
        name: value
        for name, value in vars(arguments).items()
        if isinstance(value, int | float | str | list | None)
    }
    updates = history.curves[history.best]["updates"]
    checkpoint = {
        "args": argparse.Namespace(**{**plain, "data": "."}),
        "model": history.best_weights,
        "optimizer_history": [{"lr_scheduler_state": {}, "num_updates": updates}],
        "extra_state": {},
    }
    with path.open("wb") as file:
        torch.save(checkpoint, file)
