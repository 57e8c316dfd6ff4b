"""N-best lists as tensors. They become Python's objects once, when all their scores are known."""

import gc
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.search.ragged import Ragged, integers
from amortized_nmt.tokens import Candidate


class Lists(NamedTuple):
    """A row for each candidate, by sentence and then by rank."""

    sentences: Tensor
    outputs: Ragged
    forward: Tensor  # in fp64, as Python has it

    @classmethod
    def of(cls, lists: Sequence[Sequence[Candidate]], device: torch.device) -> "Lists":
        flat = list(chain.from_iterable(lists))
        return cls(
            torch.repeat_interleave(integers(map(len, lists), device)),
            Ragged.of([each.tokens for each in flat], device),
            torch.tensor([each.forward for each in flat], dtype=torch.float64, device=device),
        )

    @classmethod
    def joined(cls, parts: Sequence["Lists"], device: torch.device) -> "Lists":
        """Of batches that have their sentences in any order."""
        if not parts:
            return cls.of([], device)
        sentences, order = torch.cat([part.sentences for part in parts]).sort(stable=True)
        outputs = Ragged.joined([part.outputs for part in parts]).take(order)
        return cls(sentences, outputs, torch.cat([part.forward for part in parts])[order])

    def candidates(
        self, sentences: int, reverse: Tensor | None = None, partial: Tensor | None = None
    ) -> list[list[Candidate]]:
        # None of these objects is in a cycle, and the collector would visit them again and again.
        collecting = gc.isenabled()
        gc.disable()
        try:
            fields = zip(
                self.outputs.tolist(),
                self.forward.tolist(),
                repeat(None) if reverse is None else reverse.tolist(),
                repeat(None),
                repeat(False) if partial is None else partial.tolist(),
            )
            flat = list(map(Candidate._make, fields))
            ends = accumulate(self.sentences.cpu().bincount(minlength=sentences).tolist(), initial=0)
            return [flat[start:end] for start, end in pairwise(ends)]
        finally:
            if collecting:
                gc.enable()
