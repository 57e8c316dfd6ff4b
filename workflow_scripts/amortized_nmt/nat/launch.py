"""Pre-train `nat`, or tune one of its variants."""

from functools import partial
from pathlib import Path

from amortized_nmt.nat.masked_model import MaskedTask
from amortized_nmt.nat.minimum_risk import MinimumRiskTask, Start
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.nat import MaskedTraining, MinimumRisk
from amortized_nmt.settings.training import Training
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.training.launch import job_from, launch
from amortized_nmt.training.task import Job


def pretrain(
    data: Path,
    valid: list[Path],
    subwords: Path,
    languages: list[str],
    architecture: Architecture,
    training: Training,
    masked_training: MaskedTraining,
    bleu: BleuForLanguage,
    max_length: int,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
) -> None:
    what = (data, valid, subwords, languages, architecture, training, bleu, max_length, seed)
    job = Job(*what, state, model, device, checkpoint_minutes, devices, kind="cmlm")
    launch(job, partial(MaskedTask, masked_training=masked_training), masked_training.as_param())


def tune_variant(
    settings: MinimumRisk,
    masked_training: MaskedTraining,
    start: Path,
    teachers: list[Path],
    tuned: list[Path],
    data: Path,
    valid: list[Path],
    bleu: BleuForLanguage,
    seed: int,
    state: Path,
    model: Path,
    device: str = "auto",
    checkpoint_minutes: float = 10,
    devices: int = 1,
) -> None:
    """`teachers` and `tuned` are empty unless the risk is the noisy channel's."""
    origin = Start(start, teachers, *(read_tuned(tuned[0]).weights if tuned else ()))
    job = job_from(
        start, settings.training, data, valid, bleu, seed, state, model, device, checkpoint_minutes, devices
    )
    make_task = partial(MinimumRiskTask, masked_training=masked_training, settings=settings, start=origin)
    key = [
        masked_training.as_param(),
        settings.as_param(),
        origin.gamma,
        *[origin.lm_weight] * (len(teachers) > 2),
    ]
    launch(job, make_task, key, [start, *teachers])
