"""Timing that several benchmarks share."""

import math
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

# A process's peak memory starts from its parent's, so a small one starts the job.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def seconds_for(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    if "torch" in sys.modules and (cuda := sys.modules["torch"].cuda).is_initialized():
        cuda.synchronize()
    return time.perf_counter() - started


def best_size(run: Callable[[int], object], size: int, enough: float = math.inf, brief: float = 0) -> int:
    """Halve and double until the fastest has a slower one below and two above. Past `enough`, all are alike.

    With one above, a moment's noise can stop the climb, and leave a peer far below its best.
    A size that fails, as for lack of memory, is too large. A run of under `brief` seconds is tried twice,
    since the first may be mostly warming up.
    """

    def attempt(size: int) -> float:
        try:
            first = seconds_for(partial(run, size))
            return min(first, seconds_for(partial(run, size))) if first < brief else first
        except RuntimeError as error:
            if size == 1:
                raise
            print(f"A batch of {size} failed: {error}".splitlines()[0], file=sys.stderr)
            return math.inf

    seconds: dict[int, float] = {}
    while untried := [
        each
        for each in (size, size // 2, size * 2, size * 4)
        if 0 < each < 2 * enough and each not in seconds
    ]:
        seconds |= {each: attempt(each) for each in untried}
        size = min(sorted(seconds), key=seconds.__getitem__)
    return size


def measure_job(job: str, log: Path, **arguments: object) -> tuple[float, float]:
    """Run one of the workflow's jobs, and return its processor seconds and peak MiB. Linux only."""
    words = [sys.executable, "-m", "amortized_nmt.cli.job", job, f"--log={log}"]
    for name, value in arguments.items():
        words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
    done = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *words], stdout=subprocess.PIPE, check=True)
    status, seconds, kibibytes = map(float, done.stdout.split()[-3:])
    if status:
        sys.exit(f"the job {job} failed")
    return seconds, kibibytes / 1024
