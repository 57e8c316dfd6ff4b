"""A process's peak memory, wherever its engine keeps it. Linux only."""

import ctypes
import re
from pathlib import Path

import torch

_MIB = 2**20


class Resident:
    """Beyond what the process held when this was made."""

    def __init__(self) -> None:
        self._idle_mb = self._read("VmRSS")

    def restart(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")

    def peak_mb(self) -> float:
        return self._read("VmHWM") - self._idle_mb

    def release(self) -> None:
        pass

    @staticmethod
    def _read(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class TorchGpu:
    """Tensors in use, with the weights. Not the allocator's cache or CUDA's context."""

    def restart(self) -> None:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()

    def peak_mb(self) -> float:
        return torch.cuda.max_memory_allocated() / _MIB

    def release(self) -> None:
        torch.cuda.empty_cache()


class DriverPool:
    """The same of CTranslate2, which allocates from the driver's default pool."""

    _RELEASE_THRESHOLD, _USED_HIGH = 4, 8  # of CUmemPool_attribute

    def __init__(self) -> None:
        torch.cuda.synchronize()  # which starts CUDA
        self._driver, self._pool = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self._call("cuDeviceGetDefaultMemPool", ctypes.byref(self._pool), torch.cuda.current_device())
        # By default the pool gives its memory back at every step. Let it keep a cache, as torch does.
        self._attribute("Set", self._RELEASE_THRESHOLD, 2**64 - 1)

    def restart(self) -> None:
        torch.cuda.synchronize()
        self._attribute("Set", self._USED_HIGH)

    def peak_mb(self) -> float:
        return self._attribute("Get", self._USED_HIGH) / _MIB

    def release(self) -> None:
        torch.cuda.synchronize()
        self._call("cuMemPoolTrimTo", self._pool, ctypes.c_size_t(0))

    def _attribute(self, verb: str, attribute: int, value: int = 0) -> int:
        cell = ctypes.c_uint64(value)
        self._call(f"cuMemPool{verb}Attribute", self._pool, attribute, ctypes.byref(cell))
        return cell.value

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")
