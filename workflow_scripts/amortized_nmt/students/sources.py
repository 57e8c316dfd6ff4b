"""The sources of a round of `rl`: real ones, and synthetic ones from their parts or the reverse teacher."""

import random
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from amortized_nmt.search.network import Network
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.stepwise import sampler
from amortized_nmt.tokens import EOS, Tokens
from amortized_nmt.training import distributed

_COMMON_SHARE = 0.5  # of the text: the tokens that make it up are mostly grammar, and are never swapped
_MOST_SWAPPED = 0.3  # of a sentence's other tokens; each sentence draws its own rate, from 0 to this
_SPLICED = 0.7  # the share of sentences
_SAMPLING_TEMPERATURE = 0.85  # below 1, since a smoothed teacher gives some of its mass to any token


def draw_sources(texts: Sequence[Any], count: int, draws: random.Random) -> list[Tokens]:
    """From fairseq's datasets, as if they were one. None comes twice before all have come once."""
    starts = [0, *accumulate(map(len, texts))]
    whole, rest = divmod(count, starts[-1])

    def read(line: int) -> Tokens:
        text = bisect_right(starts, line) - 1
        return texts[text][line - starts[text]][:-1].tolist()

    everything = list(map(read, range(starts[-1]))) if whole else []
    return everything * whole + list(map(read, draws.sample(range(starts[-1]), rest)))


def sampled_sources(reverse: Network, targets: Ragged, max_length: int, generator: torch.Generator) -> Ragged:
    """New ways to say `targets` in the source language."""
    outputs_of = sampler(reverse, targets.longest_first(), generator, _SAMPLING_TEMPERATURE)
    found = distributed.in_turn(outputs_of, len(targets.lengths))
    return found._replace(lengths=found.lengths.clamp(max=max_length))


class _Alike:
    """Places in a text, grouped by a key."""

    def __init__(self, keys: Tensor) -> None:
        self._members = keys.argsort(stable=True)
        _, groups, sizes = keys.unique(return_inverse=True, return_counts=True)
        self._firsts, self._sizes = (sizes.cumsum(dim=0) - sizes)[groups], sizes[groups]

    def draw(self, places: Tensor, generator: torch.Generator) -> Tensor:
        """For each place, any one with the same key."""
        return self._members[self._firsts[places] + _below(self._sizes[places], generator)]


def _below(limits: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randint(2**62, limits.shape, generator=generator) % limits


class Recombiner:
    """Makes sentences that the teachers have not seen, as they have not seen those of a test set.

    A splice goes on, from one of a sentence's tokens, as another sentence does from the same token.
    A swap replaces an uncommon token with one that elsewhere follows the same token, in the same part of a
    word.
    """

    def __init__(self, sentences: Sequence[Tokens], pieces: Sequence[str], max_length: int) -> None:
        self._real = Ragged.of([[*each, EOS] for each in sentences], torch.device("cpu"))
        self._max_length, tokens = max_length, self._real.tokens[:-1]
        self._ends = (self._real.starts + self._real.lengths - 1).repeat_interleave(self._real.lengths)
        counts = tokens[tokens != EOS].bincount(minlength=len(pieces))
        ranked = counts.argsort(descending=True, stable=True)
        common = ranked[counts[ranked].cumsum(dim=0) <= _COMMON_SHARE * counts.sum()]
        self._uncommon = ~torch.isin(tokens, common) & (tokens != EOS)
        # SentencePiece marks where a word starts, and subword-nmt where it goes on.
        marks = torch.tensor([each.startswith("▁") or each.endswith("@@") for each in pieces])[tokens]
        self._same_token = _Alike(tokens)
        self._same_slot = _Alike(8 * tokens.roll(1) + 4 * self._uncommon + 2 * marks + marks.roll(-1))

    def sentences(self, count: int, generator: torch.Generator) -> Ragged:
        chosen = self._real.take(torch.randint(len(self._real.lengths), (count,), generator=generator))
        joints = chosen.starts + _below((chosen.lengths - 1).clamp(min=1), generator)
        others = self._same_token.draw(joints, generator)
        heads = joints - chosen.starts
        fits = heads + self._ends[others] - others <= self._max_length
        others = others.where(fits & (torch.rand(count, generator=generator) < _SPLICED), joints)
        tails, everywhere = self._ends[others] - others, torch.arange(len(self._ends))
        starts, lengths = (
            torch.stack(each, dim=1).flatten() for each in [(chosen.starts, others), (heads, tails)]
        )
        places, lengths = Ragged(everywhere, starts, lengths).end_to_end(), heads + tails
        rates = (_MOST_SWAPPED * torch.rand(count, generator=generator)).repeat_interleave(lengths)
        swapped = self._uncommon[places] & (torch.rand(len(places), generator=generator) < rates)
        places[swapped] = self._same_slot.draw(places[swapped], generator)
        return Ragged.of_runs(self._real.tokens[places], lengths)
