"""Set up a process before it imports torch."""

import ctypes
import os
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare_process(threads: int | None) -> None:
    if threads is not None:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    # Batches come in thousands of shapes, and oneDNN compiles a kernel for each.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        # By default glibc returns large tensors to the kernel, and every reuse pays for page faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that glibc accepts
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
