"""What each attempt at a job has cost. Snakemake's benchmarks know only the attempt that succeeded."""

import os
import resource
import socket
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from amortized_nmt.process import peak_memory
from amortized_nmt.stored.atomic import read_json, write_json

FORMAT_VERSION = 1
_SAVE_SECONDS = 30  # what a killed job can leave uncounted

NOTES: dict[str, bool | str] = {}
"""What this process's job adds to its record."""


@contextmanager
def recording_cost(
    folder: Path, job: str, stage: str, threads: int, gpus: list[str], shares_gpus: bool = False
) -> Iterator[None]:
    started, path, over = time.time(), folder / f"{job}.{uuid.uuid4().hex[:8]}.json", threading.Event()
    facts = {"format_version": FORMAT_VERSION, "job": job, "stage": stage, "threads": threads, "gpus": gpus}
    facts |= {"host": os.environ.get("SLURMD_NODENAME") or socket.gethostname(), "started": started}
    if gpus and shares_gpus:
        facts["shares_gpus"] = True

    def save(finished: bool) -> None:
        peak = max(peak_memory() / 1024, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
        with suppress(OSError):  # a full disk is for the job's own outputs to report
            write_json(
                path,
                facts
                | NOTES
                | {"seconds": time.time() - started, "peak_mb": peak / 1024, "finished": finished},
            )

    def keep_saving() -> None:
        while not over.wait(_SAVE_SECONDS):
            save(finished=False)

    save(finished=False)
    saver, finished = threading.Thread(target=keep_saving, daemon=True), False
    saver.start()
    try:
        yield
        finished = True
    finally:
        over.set()
        saver.join()
        save(finished)


def read_attempts(folder: Path) -> list[dict[str, Any]]:
    """Each with its `gpu_seconds`. Those that shared a GPU at some moment divide that moment equally."""
    attempts = sorted(map(read_json, folder.glob("*.json")), key=lambda attempt: attempt["started"])
    names = {each["host"]: each["gpu_name"] for each in attempts if "gpu_name" in each}
    changes: dict[tuple[str, str], list[tuple[float, int]]] = defaultdict(list)
    for number, each in enumerate(attempts):
        if each["gpus"] and each.get("host") in names:  # only a finished attempt records its GPU's model
            each.setdefault("gpu_name", names[each["host"]])
        # Names alone do not show sharing: SLURM can call every job's GPU 0.
        shared = each["gpus"] if each.get("shares_gpus") else []
        each["gpu_seconds"] = 0 if shared else each["seconds"] * len(each["gpus"])
        for gpu in shared:
            changes[each["host"], gpu] += [
                (each["started"] + after, number) for after in (0, each["seconds"])
            ]
    for moments in changes.values():
        running: set[int] = set()
        for (now, changed), (until, _) in pairwise(sorted(moments)):
            running ^= {changed}
            for number in running:
                attempts[number]["gpu_seconds"] += (until - now) / len(running)
    return attempts


def costs_by_stage(folder: Path) -> list[dict[str, Any]]:
    """In the order in which the stages began."""
    stages = defaultdict(list)
    for attempt in read_attempts(folder):
        stages[attempt["stage"]].append(attempt)
    return [
        {
            "stage": stage,
            "attempts": len(attempts),
            "unfinished": sum(not each["finished"] for each in attempts),
            "gpu_hours": sum(each["gpu_seconds"] for each in attempts) / 3600,
            "core_hours": sum(each["seconds"] * each["threads"] for each in attempts) / 3600,
            "longest_minutes": max(each["seconds"] for each in attempts) / 60,
            "peak_mb": max(each["peak_mb"] for each in attempts),
        }
        for stage, attempts in stages.items()
    ]
