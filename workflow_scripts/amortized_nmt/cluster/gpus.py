"""Share a machine's GPUs among the jobs that run on it without a scheduler."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.stored.locks import locked, try_lock

VISIBLE = "CUDA_VISIBLE_DEVICES"
_POLL_SECONDS = 0.5
# A job locks a part of its GPU's file, so studies that allow different numbers of jobs respect each other.
_WHOLE_BYTES = 720_720  # which every number up to 16 divides


def visible_gpus() -> list[str]:
    """As CUDA names them. Asking torch would fix the choice for this process."""
    if VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[VISIBLE].split(",")]
        return [name for name in names if name.isdigit() or name.startswith(("GPU-", "MIG-"))]
    if not shutil.which("nvidia-smi"):
        return []
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # that of nvidia-smi
    done = subprocess.run(
        ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if done.returncode else done.stdout.split()


def _free_parts(file: Path, jobs_per_gpu: int) -> list[range]:
    free = []
    for start, stop in pairwise(_WHOLE_BYTES * each // jobs_per_gpu for each in range(jobs_per_gpu + 1)):
        if lock := try_lock(file, range(start, stop)):
            lock.close()
            free.append(range(start, stop))
    return free


@contextmanager
def own_gpus(count: int, jobs_per_gpu: int = 1) -> Iterator[None]:
    """Wait for room among this user's jobs on `count` GPUs, take the least busy, and hide the rest."""
    names = visible_gpus() if count else []
    if not names:
        yield
        return
    if count > len(names):
        raise UserError(
            f"resources.training_devices is {count}, but the GPUs in sight are {', '.join(names)}"
        )
    # Each of SLURM's allocations has GPUs of its own, which it may well call by the same numbers.
    folder = Path(tempfile.gettempdir(), f"amortized-nmt-gpus-{os.getuid()}", os.getenv("SLURM_JOB_ID", ""))
    files = {name: folder / quote(name, safe="") for name in names}
    taken: list[str] = []
    with ExitStack() as held:
        # One job gathers at a time, so that two cannot each hold half of what they need.
        with locked(folder / "queue", "waiting for a free GPU"):
            while len(taken) < count:
                free = {name: _free_parts(files[name], jobs_per_gpu) for name in names if name not in taken}
                name, parts = max(free.items(), key=lambda each: len(each[1]))
                if parts and (lock := try_lock(files[name], parts[0])):
                    held.enter_context(lock)
                    taken.append(name)
                else:
                    time.sleep(_POLL_SECONDS)
        os.environ[VISIBLE] = ",".join(taken)
        log.info(f"using GPU {os.environ[VISIBLE]}")
        yield
