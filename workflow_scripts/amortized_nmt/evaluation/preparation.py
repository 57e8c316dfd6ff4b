"""What it cost to make each student, beyond the teachers and tuning that BSR needs too."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from amortized_nmt.stored.costs import read_attempts

Jobs = list[tuple[str, int]]
"""Patterns of job names, with `{seed}` and `{beam}` to fill in, and how many jobs each should find."""


def preparation_costs(
    needs: dict[str, Jobs], attempts: Path, seeds: list[int], beam: int, gpu: str | None
) -> dict[str, dict[str, Any]]:
    """By model, for those whose jobs are all on record and ran on the kind of device that was timed.

    `gpu` is its name, or None for a processor. An attempt that recorded no name passes for any GPU.
    """
    on_gpu = gpu is not None

    def is_comparable(attempt: dict[str, Any]) -> bool:
        return bool(attempt["gpus"]) == on_gpu and attempt.get("gpu_name", gpu) == gpu

    runs, costs = _last_runs(attempts), {}
    for model, patterns in needs.items():
        spent = [_attempts_of(patterns, runs, seed, beam) for seed in seeds]
        if all(own and all(map(is_comparable, own)) for own in spent):
            seconds = (
                sum(each["gpu_seconds"] if on_gpu else each["seconds"] * each["threads"] for each in own)
                for own in spent
            )
            costs[model] = {"seconds": fmean(seconds), "unit": "GPU" if on_gpu else "core"}
    return costs


def _last_runs(folder: Path) -> dict[str, list[dict[str, Any]]]:
    """Of each job, the attempt that made its output, and the interrupted ones that led up to it."""
    runs: dict[str, list[dict[str, Any]]] = {}
    under_way: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for attempt in read_attempts(folder):
        job, state = attempt["job"], attempt.get("state")
        if state and any(each.get("state", state) != state for each in under_way[job]):
            under_way[job].clear()  # their settings or inputs were others, so their work was thrown away
        under_way[job].append(attempt)
        if attempt["finished"]:
            own = under_way.pop(job)
            runs[job] = runs.get(job, []) + own if attempt.get("took_over") else own
    return runs


def _attempts_of(
    patterns: Jobs, runs: dict[str, list[dict[str, Any]]], seed: int, beam: int
) -> list[dict[str, Any]]:
    jobs: set[str] = set()
    for pattern, count in patterns:
        found = set(
            filter(re.compile(pattern.format(seed=seed, next_seed=seed + 1, beam=beam)).fullmatch, runs)
        )
        if len(found) != count:
            return []
        jobs |= found
    return [attempt for job in sorted(jobs) for attempt in runs[job]]
