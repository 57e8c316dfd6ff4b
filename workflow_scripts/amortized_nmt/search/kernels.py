"""The compiled kernels of the folder `c`, for a processor. Only int8 cannot run without them."""

import ctypes
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

PLAIN, RELU, ADD = range(3)
SHEET = 64  # an output layer has a multiple of this many outputs
FEW = 31  # the tokens whose logits `upper_bounds` takes one by one
LEAST_PAIRED = 64  # inputs of a layer that gains by c/paired.h
_KEY_TYPES = torch.float32, torch.int64, torch.int64, torch.float32, torch.int32


class Packed:
    """A layer's weights in the order that the kernels read them. C's `Layer` says what each tensor is."""

    def __init__(self, inputs: int, outputs: int, follows_relu: bool, *tensors: Tensor | None) -> None:
        self.inputs, self.outputs, self._tensors = inputs, outputs, tensors
        self._fields = struct(*tensors, inputs, outputs, follows_relu)
        self.address = ctypes.addressof(self._fields)
        self.is_int8 = tensors[2] is not None

    def weight(self) -> Tensor:
        """(outputs, inputs), in fp32. Of int8, it is the rounded one."""
        panels, _, scales, *_, sizes = self._tensors
        assert panels is not None
        scales = sizes if scales is None else scales
        rows = panels.transpose(1, 2).flatten(0, 1).flatten(1)
        return (rows if scales is None else rows * scales[:, None])[: self.outputs].contiguous()


class PackedSublayer:
    def __init__(self, enter: Packed, leave: Packed, post_norm: Sequence[Tensor] | None) -> None:
        assert enter.inputs == leave.outputs
        self.enter, self.leave, self._norm = enter, leave, post_norm
        self._fields = struct(enter.address, leave.address, *(post_norm or (None, None)))
        self.address = ctypes.addressof(self._fields)


class Keys(NamedTuple):
    """What each sentence attends to, as `Keys` in c/sublayers.h. By default, all its own rows."""

    longest: int  # the most keys, and with `starts` the most rows, of a sentence
    starts: Tensor | None = None  # (sentences + 1), of states that are (tokens, width)
    spans: Tensor | None = None  # (sentences, 2)
    stored: Tensor | None = None  # (..., 2 * width)
    steps: Sequence[Tensor] = ()  # each step's `stored`
    paths: Tensor | None = None  # (sentences, beams, longest)
    causal: bool = False
    alike: Tensor | None = None  # a number for each row. Rows with the same number have the same states


class Kernels:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self.panel, self.block_rows, self.share_rows, self.lanes = (
            ctypes.c_int.in_dll(self._library, name).value
            for name in ("panel_columns", "block_rows", "share_rows", "lanes")
        )
        self.pairs_inputs = bool(self._library.has_spare_adders())
        self._shared_weights = 0

    @property
    def skipped_weights(self) -> int:
        """How many times so far a weight was not multiplied, because its input was 0 or another row's."""
        return self._shared_weights + ctypes.c_int64.in_dll(self._library, "skipped_weights").value

    def call(self, name: str, *arguments: Tensor | int | None) -> None:
        """Pointers and counts are both 64 bits wide. The tensors live until the call returns."""
        assert torch.get_default_dtype() == torch.float32  # that of scratch, and of numbers passed as tensors
        getattr(self._library, name)(*map(ctypes.c_int64, (*_words(*arguments), torch.get_num_threads())))

    def _multiply(self, name: str, states: Tensor, layer: Packed, kept: int, *arguments: Any) -> None:
        """Calls a kernel that starts with a layer, rows and scratch. A row keeps `kept` floats there."""
        assert states.shape[-1] == layer.inputs and states.dtype == torch.float32
        span = self.block_rows * (2 * layer.inputs + kept)
        rows, scratch = states.numel() // layer.inputs, torch.empty(torch.get_num_threads() * span)
        self.call(name, layer.address, states.contiguous(), rows, scratch, span, *arguments)

    def pack(
        self,
        weight: Tensor,
        bias: Tensor,
        int8: bool = False,
        norm: Sequence[Tensor] | None = None,
        follows_relu: bool = False,
    ) -> Packed:
        """`weight` is (outputs, inputs), and `norm` a layer norm that comes first.

        Inputs that fill no whole vectors stay in fp32.
        """
        assert weight.dtype == bias.dtype == torch.float32 and len(weight) == len(bias)
        (outputs, inputs), spare = weight.shape, -len(weight) % self.panel
        assert not (norm and inputs % self.lanes)
        weight, bias = functional.pad(weight, (0, 0, 0, spare)), functional.pad(bias, (0, spare)).contiguous()
        first = norm or (None, None)
        if not int8 or inputs % self.lanes:
            pairs = self.pairs_inputs and inputs >= LEAST_PAIRED and not (follows_relu or inputs % self.lanes)
            columns = 2 * self.lanes if pairs else self.panel
            panels = weight.unflatten(0, (-1, columns)).transpose(1, 2).contiguous()
            panels, sizes, totals = _paired(panels) if pairs else (panels, None, None)
            return Packed(inputs, outputs, follows_relu, panels, bias, None, totals, *first, sizes)
        scales = weight.abs().amax(dim=1).clamp_(min=1e-30) / 127
        levels = (weight / scales[:, None]).round_()
        panels = levels.to(torch.int8).reshape(-1, self.lanes, inputs // 4, 4).transpose(1, 2).contiguous()
        return Packed(inputs, outputs, follows_relu, panels, bias, scales, levels.sum(dim=1), *first, None)

    def linear(self, states: Tensor, layer: Packed, relu: bool = False, onto: Tensor | None = None) -> Tensor:
        """With `onto`, the product is added to it in place."""
        shape = (*states.shape[:-1], layer.outputs)
        out = states.new_empty(shape) if onto is None else onto
        assert out.shape == shape and out.is_contiguous() and out.dtype == torch.float32
        self._multiply("linear", states, layer, 0, out, ADD if onto is not None else RELU if relu else PLAIN)
        return out

    def rounded_inputs(self, states: Tensor, layer: Packed) -> Tensor:
        """What an int8 layer multiplies in their place. Any other takes them as they are."""
        if not layer.is_int8:
            return states
        self._multiply("rounded_inputs", states, layer, 0, out := states.new_empty(states.shape))
        return out

    def sublayers(
        self, states: Tensor, attention: PackedSublayer, keys: Keys, heads: int, feed: PackedSublayer | None
    ) -> Tensor:
        """Attention and then any feed-forward sublayer, in place. `states` is (sentences, rows, width)."""
        width, (longest, starts, spans, stored, steps, paths, causal, alike) = attention.enter.inputs, keys
        assert states.shape[-1] == width and width // heads % self.lanes == 0
        sentences, rows = states.shape[:2] if starts is None else (starts.shape[0] - 1, longest)
        for each, dtype in zip((states, starts, spans, stored, paths), _KEY_TYPES, strict=True):
            assert each is None or (each.dtype == dtype and each.is_contiguous())
        assert spans is None or spans.shape == (sentences, 2)
        if spans is not None and stored is not None and sentences:
            assert int(spans.sum(dim=1).max()) * 2 * width <= stored.numel()
        assert paths is None or (paths.shape == (sentences, rows, longest) and len(steps) == longest)
        inner, addresses = feed.enter.outputs if feed else 0, struct(*steps)
        room = max(2 * self.block_rows * max(width, inner), (longest + self.lanes) * (2 * width + 6 * heads))
        room += -room % self.lanes
        span = room + max((self.share_rows + rows) * 4 * width, self.block_rows * inner)
        shared = self._distinct_products(states.view(-1, width), attention.enter, alike)
        seen = starts, spans, stored, ctypes.addressof(addresses), paths
        fields = struct(*seen, *shared, sentences, rows, longest, causal, heads)
        layers = attention.address, feed.address if feed else None
        scratch = torch.empty(torch.get_num_threads() * span)
        self.call("sublayers", *layers, ctypes.addressof(fields), states, scratch, span, room)
        return states

    def folded_attention(self, states: Tensor, each: Sequence[PackedSublayer | None], heads: int) -> None:
        """In place, on (sentences, beams, width). A sentence that has no sublayer is left as it is."""
        sentences, beams, width = states.shape
        assert len(each) == sentences and states.dtype == torch.float32 and states.is_contiguous()
        assert all(own.enter.inputs == width >= own.enter.outputs for own in each if own)
        addresses, room = struct(*(own.address if own else None for own in each)), 2 * self.block_rows * width
        span = room + self.block_rows * width + self.lanes
        given = states, sentences, beams, heads, torch.empty(torch.get_num_threads() * span), span, room
        self.call("folded_attention", ctypes.addressof(addresses), *given)

    def _distinct_products(
        self, states: Tensor, layer: Packed, alike: Tensor | None
    ) -> tuple[Tensor, Tensor] | tuple[None, None]:
        """One for each number in `alike`, and each row's place among them. A few rows are not worth it."""
        if alike is None or len(states) < self.block_rows:
            return None, None
        distinct, places = alike.reshape(len(states)).unique(return_inverse=True)
        chosen = places.new_empty(len(distinct)).scatter_(0, places, torch.arange(len(states)))
        self._shared_weights += (len(states) - len(chosen)) * layer.inputs * layer.outputs
        return self.linear(states.index_select(0, chosen), layer), places

    def log_probabilities(self, states: Tensor, layer: Packed, tokens: Tensor | None = None) -> Tensor:
        """(rows, outputs), or with `tokens` only each row's own."""
        (rows, _), outputs = states.shape, layer.outputs
        out = states.new_empty(rows, outputs) if tokens is None else states.new_empty(rows)
        assert outputs % SHEET == 0
        if not rows:
            return out
        if tokens is not None:
            assert tokens.shape == (rows,) and 0 <= tokens.min() <= tokens.max() < outputs
            tokens = tokens.long().contiguous()
        self._multiply("log_probabilities", states, layer, 0, tokens, out)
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
        endings: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Each sentence's best legal totals, then -inf, and their places in (beams × outputs).

        With `endings`, EOS is not among them. Each beam's total with it goes there, or -inf if that is
        illegal or sure to be no better than they are.
        """
        sentences, beams, _ = states.shape
        assert (
            sentences and so_far.shape == has_text.shape == (sentences, beams) and room.shape == (sentences,)
        )
        assert (so_far.dtype, room.dtype) == (torch.float32, torch.int64) and len(is_blank) == layer.outputs
        assert has_text.dtype == is_blank.dtype == torch.bool and count > 0 and layer.outputs % SHEET == 0
        scores, places = torch.empty(sentences, count), torch.empty(sentences, count, dtype=torch.int64)
        rules = (each.contiguous() for each in (so_far, has_text, room, is_blank))
        assert endings is None or (endings.shape, endings.dtype) == (so_far.shape, torch.float32)
        kept = layer.inputs + 2 * layer.outputs
        self._multiply("best_extensions", states, layer, kept, *rules, scores, places, endings, beams, count)
        return scores, places

    def upper_bounds(
        self, states: Tensor, rows: Tensor, few: Tensor, output: Tensor, output_sum: Tensor
    ) -> Tensor:
        """As `_upper_bounds` in pruning.py. `output` is (words, width)."""
        (candidates, positions, width), words = states.shape, output.shape[0]
        assert few.shape[1:] == (positions, FEW) and words > FEW and width % self.lanes == 0
        assert few.dtype == rows.dtype == torch.int64 and states.dtype == output.dtype == torch.float32
        out, given = torch.empty(candidates, positions), (states, rows, few, output, output_sum)
        self.call(
            "upper_bounds", *(each.contiguous() for each in given), out, candidates, positions, width, words
        )
        return out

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
        self.call("smoothed_gradient", logits, *given, terms, scratch, rows, words)
        return terms

    def layer_norm(self, states: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        out, width = states.new_empty(states.shape), len(scale)
        assert states.shape[-1] == width and width % self.lanes == 0 and states.dtype == torch.float32
        self.call("layer_norm", states.contiguous(), scale, shift, out, states.numel() // width, width)
        return out


def _paired(panels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, sizes and totals of a paired `Layer`. Sizes are powers of two, so no weight is rounded."""
    sizes = panels.square().mean(dim=1, keepdim=True).clamp_(min=1e-30).log2_().div_(2).round_().exp2_()
    panels = panels / sizes
    return panels, sizes.flatten(), (panels[:, ::2] * panels[:, 1::2]).sum(dim=1).flatten()


def _words(*arguments: Tensor | int | None) -> list[int]:
    return [0 if each is None else each if isinstance(each, int) else each.data_ptr() for each in arguments]


def struct(*fields: Tensor | int | None) -> Any:
    return (ctypes.c_int64 * len(fields))(*_words(*fields))


def load_kernels(instructions: str) -> Kernels | None:
    """A library is named after its source, so one that was built from an earlier source is never loaded."""
    parts = sorted(Path(__file__).with_name("c").glob("*.[ch]"))
    checksum = hashlib.sha256(b"".join(map(Path.read_bytes, parts))).hexdigest()[:12]
    library = Path(__file__).with_name(f"kernels-{instructions}-{checksum}.so")
    return Kernels(library) if library.exists() else None


def usable_instructions() -> list[str]:
    """The builds that this processor can run, the fastest first."""
    builds = {"AVX512": ["AVX512", "AVX2"], "AVX2": ["AVX2"]}.get(torch.backends.cpu.get_cpu_capability(), [])
    if "AVX512" not in builds or not torch.cpu._is_vnni_supported():
        return builds
    return [*["AMX"] * torch.cpu._init_amx(), "VNNI", *builds]  # which asks Linux for leave to use it


KERNELS = next(filter(None, map(load_kernels, usable_instructions())), None)
