"""Many sentences in a few tensors, so that no Python runs for each of them."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.tokens import EOS, PAD, Tokens


def integers(values: Iterable[int], device: torch.device) -> Tensor:
    """Several times as fast as `torch.tensor`."""
    held = array("q", values)
    return (torch.frombuffer(held, dtype=torch.long) if held else torch.empty(0, dtype=torch.long)).to(device)


class Ragged(NamedTuple):
    tokens: Tensor  # flat, and never empty
    starts: Tensor
    lengths: Tensor  # without EOS

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]], device: torch.device) -> "Ragged":
        lengths = integers(map(len, sentences), device)
        tokens = integers([*chain.from_iterable(sentences), PAD], device)
        return cls(tokens, lengths.cumsum(dim=0) - lengths, lengths)

    @classmethod
    def of_padded(cls, padded: Tensor) -> "Ragged":
        starts = torch.arange(len(padded), device=padded.device) * padded.shape[1]
        return cls(padded.flatten(), starts, (padded != PAD).sum(dim=1) - 1)

    @classmethod
    def of_runs(cls, tokens: Tensor, lengths: Tensor) -> "Ragged":
        """The inverse of `end_to_end`."""
        return cls(torch.cat([tokens, tokens.new_tensor([PAD])]), lengths.cumsum(dim=0) - lengths, lengths)

    def end_to_end(self) -> Tensor:
        """The sentences' tokens, in their order."""
        shifts = (self.starts - self.lengths.cumsum(dim=0) + self.lengths).repeat_interleave(self.lengths)
        return self.tokens[shifts + torch.arange(len(shifts), device=shifts.device)]

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        offsets = accumulate((len(part.tokens) for part in parts[:-1]), initial=0)
        moved = (part._replace(starts=part.starts + at) for part, at in zip(parts, offsets, strict=True))
        return cls(*map(torch.cat, zip(*moved, strict=True)))

    def compact(self) -> "Ragged":
        """With no tokens but the sentences' own, and those in 32 bits."""
        return Ragged.of_runs(self.end_to_end().int(), self.lengths)

    def tolist(self) -> list[Tokens]:
        flat, ends = self.tokens.tolist(), (self.starts + self.lengths).tolist()
        return [flat[start:end] for start, end in zip(self.starts.tolist(), ends, strict=True)]

    def take(self, rows: Tensor) -> "Ragged":
        return Ragged(self.tokens, self.starts[rows], self.lengths[rows])

    def longest_first(self) -> "Ragged":
        return self.take(self.lengths.argsort(descending=True, stable=True))

    def padded(self, longest: int | None = None) -> Tensor:
        """(sentences, longest + 1): each sentence, EOS, then PAD. Giving `longest` spares a GPU a wait."""
        longest = int(self.lengths.max()) if longest is None else longest
        columns, lengths = torch.arange(longest + 1, device=self.tokens.device), self.lengths[:, None]
        own = self.tokens.take((self.starts[:, None] + columns).clamp_(max=len(self.tokens) - 1))
        return own.long().masked_fill_(columns == lengths, EOS).masked_fill_(columns > lengths, PAD)
