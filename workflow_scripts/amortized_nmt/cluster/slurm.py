"""What the controller asks of SLURM itself. Jobs are submitted by Snakemake's executor."""

import math
import re
import shutil
import subprocess
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from amortized_nmt.errors import UserError
from amortized_nmt.settings.resources import Slurm

_POLL_SECONDS = 1


class Limits(NamedTuple):
    """The most that one job may ask of a partition."""

    minutes: float = math.inf
    memory_mb: float = math.inf


def _ask(*words: str) -> list[str]:
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"SLURM's {words[0]} failed: {done.stderr.strip()}")
    return done.stdout.splitlines()


def minutes_in(limit: str) -> float:
    """Of `[days-][hours:]minutes:seconds`, as sinfo prints a time limit. Anything else is no limit."""
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)):
        return math.inf
    days, hours, minutes = (int(part or 0) for part in parts.groups())
    return 1440 * days + 60 * hours + minutes


@cache
def partitions() -> dict[str | None, Limits]:
    """The default partition is also under None. Memory is that of a partition's largest node."""
    for command in ("sbatch", "sinfo", "squeue"):
        if not shutil.which(command):
            raise UserError(
                f"SLURM's {command} is not on the PATH. Start the run on a login node of the cluster, "
                "or leave out --profile slurm to run on this machine"
            )
    found: dict[str | None, Limits] = {}
    for line in _ask("sinfo", "--all", "--exact", "--noheader", "--format=%P|%l|%m"):
        name, limit, memory = line.split("|")
        # A cluster that does not schedule memory reports 1 MB.
        megabytes = int(memory) if memory.isdigit() and int(memory) > 1 else math.inf
        for key in [name.removesuffix("*"), *([None] if name.endswith("*") else [])]:
            found[key] = Limits(minutes_in(limit), max(megabytes, found.get(key, Limits(0, 0)).memory_mb))
    return found


def limits_of(partition: str | None) -> Limits:
    """Of several partitions with commas between them, what fits them all."""
    names: list[str | None] = [*partition.split(",")] if partition else [None]
    each = [partitions().get(name, Limits()) for name in names]
    return Limits(*map(min, zip(*each, strict=True)))


def check_partitions(settings: Slurm) -> None:
    known = [name for name in partitions() if name]
    for key in ("partition", "cpu_partition"):
        for name in filter(None, (getattr(settings, key) or "").split(",")):
            if name not in known:
                raise UserError(
                    f"slurm.{key}: this cluster has no partition {name}; it has {', '.join(known)}"
                )


def check_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        if re.search(r"['\\\n]", str(path.absolute())):
            raise UserError(
                f"Snakemake cannot pass {path.absolute()} to SLURM: it has an apostrophe or backslash"
            )


def is_forgotten(job: str) -> bool:
    """False where SLURM does not answer."""
    done = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True)
    return "Invalid job id" in done.stderr


def cancel_and_wait(job_name: str) -> int:
    """How many of the user's jobs had this name. None of them is left on return."""
    queued = ("squeue", "--me", "--all", "--noheader", "--format=%i", f"--name={job_name}")
    if jobs := _ask(*queued):
        subprocess.run(["scancel", *jobs], capture_output=True)  # one may have ended meanwhile
    while jobs and _ask(*queued):
        time.sleep(_POLL_SECONDS)
    return len(jobs)
