"""Attention that reads keys where they lie."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from amortized_nmt.search.kernels import Keys

_QUERIES = 16  # the fewest that a tensor core takes


@triton.jit(
    do_not_specialize=["starts", "spans", "rows", "blocks", "heads", "ragged", "spanned", "apart", "causal"]
)
def _attend_in_spans(
    queries, keys, out, starts, spans, query_stride, key_stride,
    rows, blocks, heads, ragged, spanned, apart, causal,
    SIZE: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """One head of a block of one sentence's rows. With `apart`, its span says where its keys start."""
    program, width = tl.program_id(0), heads * SIZE
    columns = program % heads * SIZE + tl.arange(0, SIZE)[None, :]
    first = program // heads % blocks * QUERIES
    sentence = (program // heads // blocks).to(tl.int64)
    start, count = sentence * rows, rows
    if ragged != 0:
        start = tl.load(starts + sentence)
        count = (tl.load(starts + sentence + 1) - start).to(tl.int32)
    if first >= count:
        return
    key_start, seen = start, count
    if spanned != 0:
        seen = tl.load(spans + 2 * sentence + 1).to(tl.int32)
    if apart != 0:
        key_start = tl.load(spans + 2 * sentence)
    own = first + tl.arange(0, QUERIES)[:, None]
    query = tl.load(queries + (start + own) * query_stride + columns, own < count, 0.0)
    ends = tl.where(causal != 0, tl.minimum(seen - count + own + 1, seen), seen)
    end = tl.where(causal != 0, tl.minimum(seen - count + first + QUERIES, seen), seen)
    top = tl.full([QUERIES], -float("inf"), tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, SIZE], tl.float32)
    for done in range(0, end, KEYS):
        places = done + tl.arange(0, KEYS)
        at = keys + (key_start + places[:, None]) * key_stride + columns
        key = tl.load(at, places[:, None] < end, 0.0)
        value = tl.load(at + width, places[:, None] < end, 0.0)
        # In fp32, three products of TF32 parts keep fp32's precision. Other types ignore this.
        scores = tl.dot(query, tl.trans(key), input_precision="tf32x3") * SIZE**-0.5
        scores = tl.where(places[None, :] < ends, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        shares, fading = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        mixed = mixed * fading[:, None] + tl.dot(shares.to(value.dtype), value, input_precision="tf32x3")
        total = total * fading + tl.sum(shares, 1)
        top = higher
    tl.store(out + (start + own) * width + columns, mixed / total[:, None], own < count)


@triton.jit(do_not_specialize=["paths", "length", "parts"])
def _attend_along_paths(
    projected, stored, out, paths, length, parts, SIZE: tl.constexpr, HEADS: tl.constexpr, KEYS: tl.constexpr
):
    """A few heads of one beam. Its own key and value go to the end of its path."""
    program, width = tl.program_id(0), parts * (HEADS * SIZE)
    row = (program // parts).to(tl.int64)
    heads = program % parts * HEADS + tl.arange(0, HEADS)
    columns = heads[None, :, None] * SIZE + tl.arange(0, SIZE)[None, None, :]
    own, path = projected + row * 3 * width + columns, paths + row * length
    query = tl.load(own).to(tl.float32) * SIZE**-0.5
    own_key, own_value = tl.load(own + width), tl.load(own + 2 * width)
    last = stored + tl.multiple_of(tl.load(path + length - 1), 8) + columns
    tl.store(last, own_key)
    tl.store(last + width, own_value)
    top = tl.sum(query * own_key.to(tl.float32), 2, keep_dims=True)
    total = tl.full([1, HEADS, 1], 1.0, tl.float32)
    mixed = own_value.to(tl.float32)
    for done in range(0, length - 1, KEYS):
        steps = done + tl.arange(0, KEYS)[:, None, None]
        real = steps < length - 1
        at = stored + tl.multiple_of(tl.load(path + steps, real, 0), [8, 8, 8]) + columns
        key, value = tl.load(at, real, 0.0), tl.load(at + width, real, 0.0)
        scores = tl.where(real, tl.sum(query * key.to(tl.float32), 2, keep_dims=True), -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 0, keep_dims=True))
        shares, fading = tl.exp(scores - higher), tl.exp(top - higher)
        mixed = mixed * fading + tl.sum(shares * value.to(tl.float32), 0, keep_dims=True)
        total = total * fading + tl.sum(shares, 0, keep_dims=True)
        top = higher
    tl.store(out + row * width + columns, mixed / total)


class Attention:
    def __init__(self, width: int, heads: int, device: torch.device) -> None:
        self._width, self._heads, self._size = width, heads, width // heads
        self._unread = torch.empty(1, dtype=torch.long, device=device)  # None would be another variant

    def attend(self, projected: Tensor, keys: Keys, rows: int) -> Tensor:
        """`projected` has each token's query, and any key and value. Without `starts`, a sentence has `rows`.

        A path has the offsets of its keys from `stored`, in elements.
        """
        width, heads, size = self._width, self._heads, self._size
        longest, starts, spans, stored, _, paths, causal, _ = keys
        for each in (starts, spans, paths):
            assert each is None or (each.dtype == torch.long and each.is_contiguous())
        out = projected.new_empty(projected.shape[0], width)
        if paths is not None:
            assert paths.numel() == out.shape[0] * longest
            together = min(128 // size, heads & -heads)
            parts = heads // together
            _attend_along_paths[(out.shape[0] * parts,)](
                projected, stored, out, paths, longest, parts, size, together, 8, num_warps=1, num_stages=1
            )
            return out
        sentences, rows = (out.shape[0] // rows, rows) if starts is None else (starts.shape[0] - 1, longest)
        assert spans is None or spans.shape == (sentences, 2)
        read = projected[:, width:] if stored is None else stored.view(-1, 2 * width)
        if stored is not None and projected.shape[1] > width:  # its own go to the end of its span
            assert spans is not None
            places = spans.sum(dim=1, keepdim=True) + torch.arange(-rows, 0, device=out.device)
            read[places.flatten()] = projected[:, width:]
        blocks, small = -(-rows // _QUERIES), size * out.element_size() <= 64
        _attend_in_spans[(sentences * blocks * heads,)](
            projected, read, out,
            self._unread if starts is None else starts, self._unread if spans is None else spans,
            projected.stride(0), read.stride(0), rows, blocks, heads,
            int(starts is not None), int(spans is not None), int(stored is not None), int(causal),
            size, _QUERIES, 32 if small else 16,
            num_warps=max(1, size * out.element_size() // 128), num_stages=1,
        )  # fmt: skip
        return out
