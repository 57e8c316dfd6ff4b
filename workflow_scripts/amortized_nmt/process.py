"""Set up a process, and import the work that it is there for."""

import ctypes
import gc
import os
import pkgutil
import platform
import re
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_THRESHOLD, _HIGHEST_THRESHOLD = 2**17, 2**25  # glibc's: a larger block is mapped by itself
_mallopt: Callable[[int, int], int] | None = None  # only in a process of our own


def prepare_process(threads: int | None) -> None:
    global _mallopt
    if threads is not None:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    # Batches come in thousands of shapes, and oneDNN compiles a kernel for each.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        # By default glibc returns large tensors to the kernel, and every reuse pays for page faults.
        _mallopt = ctypes.CDLL(None).mallopt
        _mallopt(_M_MMAP_THRESHOLD, _HIGHEST_THRESHOLD)
        _mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def leaving_no_gaps() -> Iterator[None]:
    """For loading a model. On the heap, its passing copies leave gaps that vary by hundreds of MiB."""
    if _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, _USUAL_THRESHOLD)
    try:
        yield
    finally:
        if _mallopt:
            _mallopt(_M_MMAP_THRESHOLD, _HIGHEST_THRESHOLD)


def peak_memory() -> int:
    """In bytes, since this program began. `getrusage` would count the peak of the one that started it too."""
    found = re.search(rb"^VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return 1024 * (int(found[1]) if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def import_entry_point(name: str) -> Any:
    """The collector never sees what was imported: walking torch's objects is a third of a short job."""
    gc.disable()
    entry_point = pkgutil.resolve_name(name)
    gc.freeze()
    gc.enable()
    return entry_point
