"""The output layer with its softmax and the choice of tokens. It stores no distribution.

The product is reduced tile by tile of the vocabulary. Only a choice of several tokens keeps more: each
legal logit's gap to its tile's best, in 16 bits unless the network is in fp32.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from amortized_nmt import tokens as ids

_TILE = 128
_NONE, _ONE, _SEVERAL = range(3)  # how many tokens are chosen
_TOGETHER = 8  # blocks of rows that meet a tile's weights while those are in the cache
TILE, NONE, ONE, EOS, UNK = map(tl.constexpr, (_TILE, _NONE, _ONE, ids.EOS, ids.UNK))


@triton.jit
def _legal(columns, is_blank, has_text, room, ruled):
    """The rules of `forbid_illegal` in prefixes.py. The bits are for a word, a blank, EOS and the rest."""
    kinds = tl.where(columns > UNK, tl.where(is_blank, 2, 1), tl.where(columns == EOS, 4, 8))
    allowed = tl.where(room == 0, 0, tl.where((room == 1) & (has_text == 0), 1, 3))
    allowed = tl.where(ruled != 0, allowed + tl.where(has_text | (room <= 0), 4, 0), 15)
    return (allowed[:, None] & kinds[None, :]) != 0


@triton.jit
def _first_best(values, places, last):
    """The maximum and its first place, which is at most `last` even among NaNs."""
    best = tl.max(values, 0)
    return best, tl.min(tl.where(values == best, places, last), 0)


@triton.jit(
    do_not_specialize=[
        "tokens", "has_text", "room", "picked", "rows", "beams", "words", "given", "fixed", "ruled", "choice"
    ]
)  # fmt: skip
def _reduce_tiles(
    states, weights, is_blank, tokens, has_text, room, parts, picked, gaps, width,
    rows, beams, words, given, fixed, ruled, choice, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """`parts` gets, by row and tile: the top, the sum of e^(logit − top), the best legal logit, and its
    token or else a copy of it. `picked` gets the logit of the row's own token, which is never chosen."""
    first = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * ROWS
    if first >= rows:
        return
    tile, tiles = tl.program_id(1), tl.num_programs(1)
    own, columns = first + tl.arange(0, ROWS), tile * TILE + tl.arange(0, TILE)
    real, row, word = own < rows, tl.minimum(own, rows - 1), tl.minimum(columns, words - 1)
    left = states + row.to(tl.int64)[:, None] * width + tl.arange(0, DEPTH)[None, :]
    right = weights + word[None, :] * width + tl.arange(0, DEPTH)[:, None]
    logits = tl.zeros([ROWS, TILE], tl.float32)
    for done in range(0, width, DEPTH):
        logits = tl.dot(tl.load(left + done), tl.load(right + done), logits, input_precision="tf32x3")
    logits = tl.where(columns[None, :] < words, logits, -float("inf"))

    place, top = own.to(tl.int64) * tiles + tile, tl.max(logits, 1)
    tl.store(parts + 4 * place, top, real)
    tl.store(parts + 4 * place + 1, tl.sum(tl.exp(logits - top[:, None]), 1), real)
    wanted = tl.where(given != 0, tl.load(tokens + row, given != 0, 0).to(tl.int32), fixed)
    is_wanted, here = columns[None, :] == wanted[:, None], real & (wanted // TILE == tile)
    if choice == NONE:
        tl.store(picked + own, tl.sum(tl.where(is_wanted, logits, 0.0), 1), here)
    else:
        text = tl.load(has_text + row, ruled != 0, 0)
        spare = tl.load(room + row // beams, ruled != 0, 0).to(tl.int32)
        legal = _legal(columns, tl.load(is_blank + word), text, spare, ruled)
        options = tl.where(legal, logits, -float("inf"))
        if (given != 0) | (fixed // TILE == tile):
            tl.store(picked + own, tl.sum(tl.where(is_wanted, options, 0.0), 1), here)
        options = tl.where(is_wanted, -float("inf"), options)
        best = tl.max(options, 1)
        tl.store(parts + 4 * place + 2, best, real)
        if choice == ONE:
            token = tl.min(tl.where(options == best[:, None], columns[None, :], words - 1), 1)
            tl.store(parts + 4 * place + 3, token.to(tl.float32), real)
        else:
            tl.store(parts + 4 * place + 3, best, real)
            below = options - tl.where(best > -float("inf"), best, 0.0)[:, None]
            tl.store(gaps + place[:, None] * TILE + tl.arange(0, TILE)[None, :], below, real[:, None])


@triton.jit(do_not_specialize=["so_far", "picked", "leading", "tokens", "rows", "tiles", "ruled", "choice"])
def _reduce_rows(
    parts, so_far, picked, totals, leading, tokens, rows, tiles, ruled, choice,
    ROWS: tl.constexpr, TILES: tl.constexpr,
):  # fmt: skip
    """`totals` gets each row's logsumexp, and `leading` its best score. `picked` becomes a score."""
    own, tile = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, TILES)[None, :]
    real, inside = own < rows, tile < tiles
    start = parts + 4 * tl.minimum(own, rows - 1).to(tl.int64) * tiles
    at = start[:, None] + 4 * tile
    tops = tl.load(at, inside, -float("inf"))
    top = tl.max(tops, 1)
    total = top + tl.log(tl.sum(tl.load(at + 1, inside, 0.0) * tl.exp(tops - top[:, None]), 1))
    before = tl.load(so_far + own, real & (ruled != 0), 0.0)
    tl.store(picked + own, tl.load(picked + own, real, 0.0) - total + before, real)
    if choice != NONE:
        bests = tl.load(at + 2, inside, -float("inf"))
        best = tl.max(bests, 1)
        score = best - total + before
        tl.store(totals + own, total, real)
        tl.store(leading + own, score, real)
        if choice == ONE:
            token = tl.load(start + 4 * tl.min(tl.where(bests == best[:, None], tile, tiles - 1), 1) + 3)
            tl.store(tokens + own, tl.where(score > -float("inf"), token.to(tl.int32), EOS), real)


@triton.jit(do_not_specialize=["so_far", "scores", "parents", "tokens", "beams", "tiles", "count", "ruled"])
def _merge(
    parts, gaps, so_far, totals, leading, scores, parents, tokens, beams, tiles, count, ruled,
    BEAMS: tl.constexpr, TILES: tl.constexpr,
):  # fmt: skip
    """One sentence's best, one by one: the best beam, its best tile, and that tile's best token."""
    sentence = tl.program_id(0).to(tl.int64)
    beam, tile, member = tl.arange(0, BEAMS), tl.arange(0, TILES), tl.arange(0, TILE)
    heads = tl.load(leading + sentence * beams + beam, beam < beams, -float("inf"))
    broken = tl.max((heads != heads).to(tl.int32), 0) != 0
    for rank in range(count):
        score, parent = _first_best(heads, beam, beams - 1)
        row = sentence * beams + parent
        total, before = tl.load(totals + row), tl.load(so_far + row, ruled != 0, 0.0)
        left = tl.load(parts + 4 * (row * tiles + tile) + 3, tile < tiles, -float("inf"))
        _, chosen = _first_best(left, tile, tiles - 1)
        place = row * tiles + chosen
        best, below = tl.load(parts + 4 * place + 2), tl.load(gaps + place * TILE + member).to(tl.float32)
        _, taken = _first_best(below, member, TILE - 1)
        following = best + tl.max(tl.where(member == taken, -float("inf"), below), 0)
        tl.debug_barrier()
        tl.store(gaps + place * TILE + taken, -float("inf"))
        tl.store(parts + 4 * place + 3, following)
        tl.debug_barrier()  # other threads will read those two
        head = tl.max(tl.where(tile == chosen, following, left), 0) - total + before
        heads = tl.where(beam == parent, head, heads)
        found, out = (score > -float("inf")) & (broken == 0), sentence * count + rank
        tl.store(scores + out, tl.where(broken, float("nan"), score))
        tl.store(parents + out, tl.where(found, parent, 0))
        tl.store(tokens + out, tl.where(found, chosen * TILE + taken, EOS))


Rules = tuple[Tensor, ...]
"""Of a search: its scores so far and `has_text`, both (sentences, beams), and each sentence's `room`."""


class Choice(NamedTuple):
    scores: Tensor  # (sentences, count), the best first. After the legal ones: -inf, beam 0 and EOS
    parents: Tensor
    tokens: Tensor
    picked: Tensor  # (sentences, beams), the scores of the tokens that were set apart


class OutputLayer:
    def __init__(self, weights: Tensor, is_blank: Tensor) -> None:
        """`weights` is (words, width)."""
        self._weights, self._is_blank = weights.contiguous(), is_blank
        self._tiles = -(-len(weights) // _TILE)
        self._tile_room = max(64, triton.next_power_of_2(self._tiles))
        self._gap_type = torch.float32 if weights.dtype == torch.float32 else torch.float16
        # None would be another variant of each kernel.
        self._unread = tuple(
            weights.new_empty(1, dtype=each) for each in (torch.float32, torch.bool, torch.long)
        )

    def choose(
        self, states: Tensor, count: int, apart: Tensor | int | None, rules: Rules | None, block_rows: int
    ) -> Choice:
        """The `count` best tokens for `states`, (sentences, beams, width), but for each row's token `apart`.

        Without `rules` all are legal. A block takes at most the memory of `block_rows` of fp32 logits.
        """
        sentences, beams, _ = states.shape
        assert states.dtype == self._weights.dtype and states.shape[2] == self._weights.shape[1]
        choice = _NONE if not count else _ONE if count == beams == 1 else _SEVERAL
        out = Choice(
            states.new_empty(sentences, count, dtype=torch.float32),
            states.new_zeros(sentences, count, dtype=torch.long),
            states.new_empty(sentences, count, dtype=torch.long),
            states.new_empty(sentences, beams, dtype=torch.float32),
        )
        states = states.contiguous()
        if rules:
            assert [each.shape for each in rules] == [(sentences, beams), (sentences, beams), (sentences,)]
            assert all(ours.dtype == each.dtype for ours, each in zip(self._unread, rules, strict=True))
            rules = tuple(each.contiguous() for each in rules)
        if isinstance(apart, Tensor):
            apart = apart.long().contiguous().view(sentences, beams)
        step = max(1, block_rows * (4 // self._gap_type.itemsize if choice == _SEVERAL else 16) // beams)
        if 0 < sentences <= step:
            self._run(states, choice, apart, rules, out)
            return out
        for block in (slice(start, start + step) for start in range(0, sentences, step)):
            own = apart[block] if isinstance(apart, Tensor) else apart
            part = tuple(each[block] for each in rules) if rules else None
            self._run(states[block], choice, own, part, Choice(*(each[block] for each in out)))
        return out

    def _run(
        self, states: Tensor, choice: int, apart: Tensor | int | None, rules: Rules | None, out: Choice
    ) -> None:
        (sentences, beams, width), tiles, ruled = states.shape, self._tiles, int(rules is not None)
        rows, (so_far, has_text, room) = sentences * beams, rules or self._unread
        parts, totals = out.picked.new_empty(rows, tiles, 4), out.picked.new_empty(rows)
        leading = out.scores if choice == _ONE else torch.empty_like(totals)
        gaps = states.new_empty(rows if choice == _SEVERAL else 1, tiles, _TILE, dtype=self._gap_type)
        tokens = apart if isinstance(apart, Tensor) else self._unread[2]
        fixed = apart if isinstance(apart, int) else tiles * _TILE  # which is in no tile
        half = states.element_size() == 2
        block = 64
        blocks, depth = -(-rows // block), 64 if half and width % 64 == 0 else 32
        _reduce_tiles[(min(blocks, _TOGETHER), tiles, -(-blocks // _TOGETHER))](
            states, self._weights, self._is_blank, tokens, has_text, room, parts, out.picked, gaps, width,
            rows, beams, self._weights.shape[0], int(tokens is apart), fixed, ruled, choice, block, depth,
            num_warps=4, num_stages=2,
        )  # fmt: skip
        block = max(1, 1024 // self._tile_room)
        _reduce_rows[(-(-rows // block),)](
            parts, so_far, out.picked, totals, leading, out.tokens, rows, tiles, ruled, choice,
            block, self._tile_room,
        )  # fmt: skip
        if choice == _SEVERAL:
            _merge[(sentences,)](
                parts, gaps, so_far, totals, leading, *out[:3], beams, tiles, out.scores.shape[1], ruled,
                max(128, 1 << (beams - 1).bit_length()), self._tile_room, num_warps=1,
            )  # fmt: skip
