"""Spell a sentence in smaller subwords, at random, so that a model learns what the parts of a word mean."""

from collections.abc import Sequence

import torch
from torch import Tensor

from amortized_nmt.search.ragged import Ragged
from amortized_nmt.tokens import RESERVED_IDS


class SubwordSplitter:
    def __init__(self, pieces: Sequence[str], mark: str, longest: int) -> None:
        """`mark` ends a piece that is not its word's last. No sentence is split past `longest`."""
        ids = {piece: token for token, piece in enumerate(pieces) if token >= RESERVED_IDS}
        cuts: list[list[tuple[int, int]]] = [[] for _ in pieces]
        for piece, token in ids.items():
            halves = ((piece[:at] + mark, piece[at:]) for at in range(1, len(piece.removesuffix(mark))))
            cuts[token] = [
                (ids[first], ids[second]) for first, second in halves if first in ids and second in ids
            ]
        self._counts = torch.tensor(list(map(len, cuts)))
        self._starts = self._counts.cumsum(dim=0) - self._counts
        self._halves = torch.tensor([pair for own in cuts for pair in own], dtype=torch.long).view(-1, 2)
        self._longest = longest

    def split(self, sentences: Tensor, share: float) -> Tensor:
        """Each subword is cut in two with the chance `share`, and so are its halves.

        Sentences have EOS and are padded on the right, on the host. The draws are from torch's own generator.
        """
        whole = Ragged.of_padded(sentences)
        tokens, rows = whole.end_to_end(), torch.arange(len(sentences)).repeat_interleave(whole.lengths)
        cut = torch.ones_like(tokens, dtype=torch.bool)
        while (cut := cut & (self._counts[tokens] > 0) & (torch.rand(len(tokens)) < share)).any():
            choices = torch.randint(2**62, (int(cut.sum()),)) % self._counts[tokens[cut]]
            halves = self._halves[self._starts[tokens[cut]] + choices]
            tokens, rows, cut = (each.repeat_interleave(1 + cut) for each in (tokens, rows, cut))
            tokens[cut] = halves.flatten()
        parts = Ragged.of_runs(tokens, rows.bincount(minlength=len(sentences)))
        chosen = torch.arange(len(sentences)) + len(sentences) * (parts.lengths > self._longest)
        return Ragged.joined([parts, whole]).take(chosen).padded()
