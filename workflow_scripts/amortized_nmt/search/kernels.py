"""The compiled kernels of `kernels.c`, for fp32 inference on a processor. All else runs without them."""

import ctypes
import hashlib
from pathlib import Path

import torch
from torch import Tensor

PLAIN, RELU, ADD = range(3)
_MOST_KEYS = 50_000  # they are listed on a thread's stack


class Kernels:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self.panel, self.block_rows, self.lanes = (
            ctypes.c_int.in_dll(self._library, name).value
            for name in ("panel_columns", "block_rows", "lanes")
        )

    def _call(self, name: str, *arguments: Tensor | int | None) -> None:
        """Pointers and counts are both 64 bits wide. The tensors live until the call returns."""
        words = (each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in arguments)
        getattr(self._library, name)(*map(ctypes.c_int64, (*words, torch.get_num_threads())))

    def pack(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """(outputs, inputs) -> (panels, inputs, panel)."""
        assert weight.dtype == bias.dtype == torch.float32 and len(weight) == len(bias)
        return weight.unflatten(0, (-1, self.panel)).transpose(1, 2).contiguous(), bias.contiguous()

    def linear(
        self, states: Tensor, packed: tuple[Tensor, Tensor], relu: bool = False, onto: Tensor | None = None
    ) -> Tensor:
        """With `onto`, the product is added to it in place."""
        inputs, outputs = packed[0].shape[1], len(packed[1])
        shape = (*states.shape[:-1], outputs)
        out = states.new_empty(shape) if onto is None else onto
        assert states.shape[-1] == inputs and out.shape == shape and out.is_contiguous()
        assert states.dtype == out.dtype == torch.float32
        finish = ADD if onto is not None else RELU if relu else PLAIN
        self._call(
            "linear", states.contiguous(), *packed, out, states.numel() // inputs, inputs, outputs, finish
        )
        return out

    def log_probabilities(
        self, states: Tensor, packed: tuple[Tensor, Tensor], tokens: Tensor | None = None
    ) -> Tensor:
        """(rows, outputs), or with `tokens` only each row's own."""
        (rows, inputs), outputs, scratch = states.shape, len(packed[1]), None
        assert inputs == packed[0].shape[1] and states.dtype == torch.float32
        out = states.new_empty(rows, outputs) if tokens is None else states.new_empty(rows)
        if not rows:
            return out
        if tokens is not None:
            assert tokens.shape == (rows,) and 0 <= tokens.min() <= tokens.max() < outputs
            tokens = tokens.long().contiguous()
            scratch = states.new_empty(torch.get_num_threads(), self.block_rows, outputs)
        self._call(
            "log_probabilities", states.contiguous(), *packed, tokens, scratch, out, rows, inputs, outputs
        )
        return out

    def layer_norm(self, states: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        out, width = states.new_empty(states.shape), len(scale)
        assert states.shape[-1] == width and width % self.lanes == 0 and states.dtype == torch.float32
        self._call("layer_norm", states.contiguous(), scale, shift, out, states.numel() // width, width)
        return out

    def can_attend(self, head_size: int, keys: int) -> bool:
        return head_size % self.lanes == 0 and keys <= _MOST_KEYS

    def attend(self, queries: Tensor, keys_values: Tensor, visible: Tensor, heads: int) -> Tensor:
        """`visible` broadcasts to (sentences, 1, queries, keys)."""
        (sentences, rows, width), keys = queries.shape, keys_values.shape[1]
        assert keys_values.shape == (sentences, keys, 2 * width) and self.can_attend(width // heads, keys)
        assert visible.dtype == torch.bool and queries.dtype == keys_values.dtype == torch.float32
        strided: list[Tensor | int] = []
        for each in (queries, keys_values, visible.expand(sentences, 1, rows, keys)[:, 0]):
            each = each if each.stride(2) == 1 else each.contiguous()
            strided += [each, each.stride(0), each.stride(1)]
        out = queries.new_empty(queries.shape)
        self._call("attend", *strided, out, sentences, rows, keys, width, heads)
        return out


def load_kernels(instructions: str) -> Kernels | None:
    """A library is named after its source, so one that was built from an earlier source is never loaded."""
    source = Path(__file__).with_suffix(".c")
    checksum = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    library = source.with_name(f"kernels-{instructions}-{checksum}.so")
    return Kernels(library) if library.exists() else None


KERNELS = load_kernels(torch.backends.cpu.get_cpu_capability())
