"""Run a function of a batch as a CUDA graph, one for each bucket of shapes."""

import gc
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

MOST_GRAPHS = 96
_LEAST_LENGTH_STEP = 4

Tensors = dict[str, Tensor]


def bucket(size: int, least_step: int = 1) -> int:
    """Rounded up to one of four sizes an octave."""
    return size + -size % max(least_step, 2 ** size.bit_length() // 8)


def padded_to_bucket(tensors: Tensors, padding: Mapping[str, float]) -> Tensors:
    """Each is a number, (rows,) or (rows, length, ...). All get one length, so that buckets are few."""
    rows = bucket(max(len(each) for each in tensors.values() if each.ndim))
    length = bucket(max(each.shape[1] for each in tensors.values() if each.ndim > 1), _LEAST_LENGTH_STEP)

    def grown(tensor: Tensor, value: float) -> Tensor:
        extra = [wanted - size for wanted, size in zip((rows, length), tensor.shape, strict=False)]
        extra += [0] * (tensor.ndim - len(extra))
        return functional.pad(tensor, [side for each in extra[::-1] for side in (0, each)], value=value)

    return {name: grown(each, padding[name]) if each.ndim else each for name, each in tensors.items()}


class Graphs:
    """`work` must never wait for the device, and must leave its results in tensors that outlive the graphs.

    Nothing that it allocates is read afterwards, so all graphs share one pool and can run in any order.
    A replay draws the random numbers that `work` itself would, from the seed that is then set.
    """

    def __init__(
        self, work: Callable[[Tensors], None], padding: Mapping[str, float], device: torch.device
    ) -> None:
        self.work, self.padding, self.device = work, padding, device
        self.captured: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Tensors]] = {}
        self.capture_seconds = 0.0
        self.enabled = device.type == "cuda" and os.environ.get("AMORTIZED_NMT_GRAPHS") == "1"
        if self.enabled:
            self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
            # All graphs share the generator's tensors, which the first one makes. If that were a search's,
            # in inference mode, no replay in training could write to them.
            self._first = self._capture(lambda: torch.zeros(1, device=device), None)

    def run(self, tensors: Tensors) -> None:
        """They may be on the host or on the device."""
        tensors = padded_to_bucket(tensors, self.padding)
        if self.device.type == "cuda":  # a copy from pinned memory never waits
            tensors = {name: each.pin_memory() if each.is_cpu else each for name, each in tensors.items()}
        shapes = tuple(each.shape for each in tensors.values())
        if shapes in self.captured:
            graph, inputs = self.captured[shapes]
            for name, each in tensors.items():
                inputs[name].copy_(each, non_blocking=True)
            graph.replay()
            return
        inputs = {name: each.to(self.device, non_blocking=True, copy=True) for name, each in tensors.items()}
        if not self.enabled or len(self.captured) >= MOST_GRAPHS:
            self.work(inputs)
            return
        started = time.perf_counter()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            # A capture runs nothing. So the real pass comes first, and lets the libraries set themselves up.
            with torch.cuda.stream(self._stream):
                self.work(inputs)
            self.captured[shapes] = self._capture(lambda: self.work(inputs), self._pool), inputs
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)
        self.capture_seconds += time.perf_counter() - started

    def forget(self) -> None:
        """Give the graphs' memory back."""
        if self.enabled:
            torch.cuda.synchronize()
            self.captured.clear()
            self._pool = torch.cuda.graph_pool_handle()  # a pool cannot be used again after its last graph

    def _capture(self, work: Callable[[], object], pool: Any) -> torch.cuda.CUDAGraph:
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # to destroy some other graph meanwhile would spoil the capture
        try:
            # NCCL's own thread may go on calling CUDA.
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                work()
        finally:
            if collecting:
                gc.enable()
        return graph
