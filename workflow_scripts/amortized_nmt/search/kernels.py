"""The compiled kernels of `kernels.c`, for a processor. Only int8 cannot run without them."""

import ctypes
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

PLAIN, RELU, ADD = range(3)
_MOST_SHARES = 200_000  # keys times heads or lanes, which lie on a thread's stack


class Packed(NamedTuple):
    """A layer's weights in the order that the kernels read them. Only int8 has scales and totals."""

    weights: Tensor
    bias: Tensor
    inputs: int
    scales: Tensor | None = None
    totals: Tensor | None = None
    norm: tuple[Tensor | None, Tensor | None] = (None, None)  # of a layer norm that comes first

    def fields(self) -> Any:
        """As C's `Layer`."""
        tensors = self.weights, self.bias, self.scales, self.totals, *self.norm
        return (ctypes.c_int64 * 8)(*_words(*tensors, self.inputs, len(self.bias)))


class Kernels:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self.panel, self.block_rows, self.lanes = (
            ctypes.c_int.in_dll(self._library, name).value
            for name in ("panel_columns", "block_rows", "lanes")
        )

    def _call(self, name: str, *arguments: Tensor | int | None) -> None:
        """Pointers and counts are both 64 bits wide. The tensors live until the call returns."""
        getattr(self._library, name)(*map(ctypes.c_int64, (*_words(*arguments), torch.get_num_threads())))

    def _multiply(self, name: str, states: Tensor, layer: Packed, kept: int, *arguments: Any) -> None:
        """Calls a kernel that starts with a layer, rows and scratch. A row keeps `kept` floats there."""
        assert states.shape[-1] == layer.inputs and states.dtype == torch.float32
        span, fields = self.block_rows * (2 * layer.inputs + kept), layer.fields()
        rows, scratch = states.numel() // layer.inputs, torch.empty(torch.get_num_threads() * span)
        self._call(name, ctypes.addressof(fields), states.contiguous(), rows, scratch, span, *arguments)

    def pack(self, weight: Tensor, bias: Tensor, int8: bool = False) -> Packed:
        """`weight` is (outputs, inputs). Inputs that fill no whole vectors stay in fp32."""
        assert weight.dtype == bias.dtype == torch.float32 and len(weight) == len(bias)
        bias, inputs = bias.contiguous(), weight.shape[1]
        if not int8 or inputs % self.lanes:
            return Packed(weight.unflatten(0, (-1, self.panel)).transpose(1, 2).contiguous(), bias, inputs)
        scales = weight.abs().amax(dim=1).clamp_(min=1e-30) / 127
        levels = (weight / scales[:, None]).round_()
        panels = levels.to(torch.int8).reshape(-1, self.panel, inputs // 4, 4).transpose(1, 2).contiguous()
        return Packed(panels, bias, inputs, scales, levels.sum(dim=1))

    def linear(self, states: Tensor, layer: Packed, relu: bool = False, onto: Tensor | None = None) -> Tensor:
        """With `onto`, the product is added to it in place."""
        shape = (*states.shape[:-1], len(layer.bias))
        out = states.new_empty(shape) if onto is None else onto
        assert out.shape == shape and out.is_contiguous() and out.dtype == torch.float32
        self._multiply("linear", states, layer, 0, out, ADD if onto is not None else RELU if relu else PLAIN)
        return out

    def feed_forward(self, states: Tensor, enter: Packed, leave: Packed) -> Tensor:
        """Adds `leave(relu(enter(states)))` to the states, in place."""
        assert states.is_contiguous() and (leave.inputs, len(leave.bias)) == (len(enter.bias), enter.inputs)
        if states.numel() < self.block_rows * (torch.get_num_threads() - 1) * enter.inputs:
            return self.linear(self.linear(states, enter, relu=True), leave, onto=states)  # on all threads
        fields = leave.fields()
        self._multiply("feed_forward", states, enter, 3 * leave.inputs, ctypes.addressof(fields))
        return states

    def log_probabilities(self, states: Tensor, layer: Packed, tokens: Tensor | None = None) -> Tensor:
        """(rows, outputs), or with `tokens` only each row's own."""
        (rows, _), outputs = states.shape, len(layer.bias)
        out = states.new_empty(rows, outputs) if tokens is None else states.new_empty(rows)
        if not rows:
            return out
        if tokens is not None:
            assert tokens.shape == (rows,) and 0 <= tokens.min() <= tokens.max() < outputs
            tokens = tokens.long().contiguous()
        self._multiply("log_probabilities", states, layer, 2 * outputs, tokens, out)
        return out

    def best_extensions(
        self,
        states: Tensor,
        layer: Packed,
        so_far: Tensor,
        has_text: Tensor,
        room: Tensor,
        is_blank: Tensor,
        count: int,
    ) -> tuple[Tensor, Tensor]:
        """Each sentence's best legal totals, then -inf, and their places in (beams × outputs)."""
        sentences, beams, _ = states.shape
        assert (
            sentences and so_far.shape == has_text.shape == (sentences, beams) and room.shape == (sentences,)
        )
        assert (so_far.dtype, room.dtype) == (torch.float32, torch.int64) and len(is_blank) == len(layer.bias)
        assert has_text.dtype == is_blank.dtype == torch.bool and count > 0
        scores, places = torch.empty(sentences, count), torch.empty(sentences, count, dtype=torch.int64)
        rules = (each.contiguous() for each in (so_far, has_text, room, is_blank))
        self._multiply(
            "best_extensions", states, layer, 2 * len(layer.bias), *rules, scores, places, beams, count
        )
        return scores, places

    def smoothed_gradient(
        self, logits: Tensor, targets: Tensor, each_word: float, on_target: float
    ) -> Tensor:
        """As `_smoothed_gradient` in training/output_loss.py."""
        rows, words = logits.shape
        assert logits.is_contiguous() and logits.dtype in (torch.float32, torch.bfloat16)
        assert targets.shape == (rows,) and 0 <= targets.min() <= targets.max() < words
        terms, scratch = torch.empty(rows, 3), torch.empty(torch.get_num_threads(), words + self.lanes)
        given = (
            logits.dtype == torch.bfloat16,
            targets.long().contiguous(),
            torch.tensor([each_word, on_target]),
        )
        self._call("smoothed_gradient", logits, *given, terms, scratch, rows, words)
        return terms

    def layer_norm(self, states: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        out, width = states.new_empty(states.shape), len(scale)
        assert states.shape[-1] == width and width % self.lanes == 0 and states.dtype == torch.float32
        self._call("layer_norm", states.contiguous(), scale, shift, out, states.numel() // width, width)
        return out

    def can_attend(self, width: int, heads: int, keys: int) -> bool:
        return width // heads % self.lanes == 0 and keys * max(heads, self.lanes) <= _MOST_SHARES

    def attend(
        self, queries: Tensor, keys_values: Tensor, visible: Tensor, heads: int, owners: Tensor | None = None
    ) -> Tensor:
        """`visible` broadcasts to (sentences, 1, queries, keys). `owners` picks each one's row of keys."""
        (sentences, rows, width), keys = queries.shape, keys_values.shape[1]
        assert keys_values.shape[2] == 2 * width and self.can_attend(width, heads, keys)
        if owners is None:
            assert len(keys_values) == sentences
        else:
            assert owners.shape == (sentences,) and owners.dtype == torch.int64 and owners.is_contiguous()
            assert 0 <= owners.min() <= owners.max() < len(keys_values)
        assert visible.dtype == torch.bool and queries.dtype == keys_values.dtype == torch.float32
        strided: list[Tensor | int] = []
        for each in (queries, keys_values, visible.expand(sentences, 1, rows, keys)[:, 0]):
            each = each if each.stride(2) == 1 else each.contiguous()
            strided += [each, each.stride(0), each.stride(1)]
        out = queries.new_empty(queries.shape)
        self._call("attend", *strided, owners, out, sentences, rows, keys, width, heads)
        return out

    def attend_along(self, queries: Tensor, steps: list[Tensor], paths: Tensor, heads: int) -> Tensor:
        """Each of `queries`, (rows, width), sees row `paths[row, t]` of the keys and values `steps[t]`."""
        rows, width = queries.shape
        assert paths.shape == (rows, len(steps)) and paths.dtype == torch.int32 and paths.is_contiguous()
        assert steps[-1].shape[1] == 2 * width and queries.stride(1) == steps[-1].stride(1) == 1
        assert all(len(step) == 1 or step.stride(0) == 3 * width for step in steps)  # beside their queries
        assert self.can_attend(width, heads, len(steps)) and queries.dtype == torch.float32
        addresses, out = (ctypes.c_int64 * len(steps))(*_words(*steps)), queries.new_empty(rows, width)
        given = queries, queries.stride(0), ctypes.addressof(addresses), 3 * width, paths
        self._call("attend_along", *given, out, rows, len(steps), width, heads)
        return out


def _words(*arguments: Tensor | int | None) -> list[int]:
    return [each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in arguments]


def load_kernels(instructions: str) -> Kernels | None:
    """A library is named after its source, so one that was built from an earlier source is never loaded."""
    source = Path(__file__).with_suffix(".c")
    checksum = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    library = source.with_name(f"kernels-{instructions}-{checksum}.so")
    return Kernels(library) if library.exists() else None


def usable_instructions() -> list[str]:
    """The builds that this processor can run, the fastest first."""
    builds = {"AVX512": ["AVX512", "AVX2"], "AVX2": ["AVX2"]}.get(torch.backends.cpu.get_cpu_capability(), [])
    return ["VNNI", *builds] if "AVX512" in builds and torch.cpu._is_vnni_supported() else builds


KERNELS = next(filter(None, map(load_kernels, usable_instructions())), None)
