"""Share a machine's GPUs among the jobs that run on it without a scheduler."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.stored.locks import locked, try_lock

VISIBLE = "CUDA_VISIBLE_DEVICES"
_POLL_SECONDS = 0.5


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


@contextmanager
def own_gpus(count: int) -> Iterator[None]:
    """Wait until `count` GPUs are free of this user's other jobs, and hide the rest from this process."""
    names = visible_gpus() if count else []
    if not names:
        yield
        return
    if count > len(names):
        raise UserError(
            f"resources.training_devices is {count}, but the GPUs in sight are {', '.join(names)}"
        )
    folder = Path(tempfile.gettempdir(), f"amortized-nmt-gpus-{os.getuid()}")
    taken: list[str] = []
    with ExitStack() as held:
        # One job gathers at a time, so that two cannot each hold half of what they need.
        with locked(folder / "queue", "waiting for a free GPU"):
            while len(taken) < count:
                for name in (name for name in names if name not in taken and len(taken) < count):
                    if lock := try_lock(folder / quote(name, safe="")):
                        held.enter_context(lock)
                        taken.append(name)
                time.sleep(_POLL_SECONDS * (len(taken) < count))
        os.environ[VISIBLE] = ",".join(taken)
        log.info(f"using GPU {os.environ[VISIBLE]}")
        yield
