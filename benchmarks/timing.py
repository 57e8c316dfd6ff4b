"""Timing that several benchmarks share."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def seconds_for(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def best_size(name: str, run: Callable[[int], object], size: int) -> int:
    """Try powers of two until the fastest has a slower one on each side."""
    run(size)  # warm up
    seconds: dict[int, float] = {}
    while untried := [each for each in (size, size // 2, size * 2) if each and each not in seconds]:
        seconds |= {each: seconds_for(lambda each=each: run(each)) for each in untried}  # type: ignore[misc]
        size = min(seconds, key=seconds.__getitem__)
    print(f"{name}: " + ", ".join(f"{each}: {seconds[each]:.2f} s" for each in sorted(seconds)))
    return size


def measure_job(job: str, log: Path, **arguments: object) -> tuple[float, float]:
    """Run one of the workflow's jobs, and return its processor seconds and peak MiB. Linux only."""
    words = [sys.executable, "-m", "amortized_nmt.cli.job", job, f"--log={log}"]
    for name, value in arguments.items():
        words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, words, os.environ), 0)
    if status:
        sys.exit(f"the job {job} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
