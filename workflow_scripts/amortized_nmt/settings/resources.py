"""Where jobs run, and how large they are. Nothing here changes a result."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count, Minutes, OrOff, Positive, Word

Device = Literal["auto", "cpu", "cuda"]


class Resources(Section):
    device: Device = "auto"
    training_devices: Annotated[Count, Field(le=64)] = 1
    jobs_per_gpu: Annotated[Count, Field(le=64)] = 1
    training_threads: Count = 1
    search_threads: Count = 1
    search_batch_tokens: Count | None = None
    search_budget_mb: Count | None = None
    chunk_sentences: Count = 1000
    checkpoint_minutes: Positive = 10
    # What a first attempt asks of SLURM.
    training_memory_mb: Count = 16_000  # a device
    training_minutes: Minutes = 720
    search_memory_mb: Count = 8000
    search_minutes: Minutes = 120
    text_memory_mb: Count = 6000
    text_minutes: Minutes = 60


def _known_to_the_executor(gpu_type: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.]+", gpu_type):
        raise ValueError(
            "Snakemake takes only letters, digits, _ and . here: use slurm.constraint or a partition"
        )
    return gpu_type


class Slurm(Section):
    partition: OrOff[Word] = None
    cpu_partition: OrOff[Word] = None
    account: OrOff[Word] = None
    qos: OrOff[Word] = None
    gpu_type: OrOff[Annotated[Word, AfterValidator(_known_to_the_executor)]] = None
    constraint: OrOff[Word] = None
    request_gpus: bool | None = None
    most_minutes: Minutes | None = None
    warning_seconds: Annotated[Count, Field(le=65_535)] = 120
