"""Models and a beam width, applied to raw text. Jobs, timings and `translate` all go through this."""

from collections.abc import Sequence
from pathlib import Path

from amortized_nmt.models import Model
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.tokens import Candidate


class Translator:
    def __init__(
        self,
        models: Sequence[Path],
        beam: int,
        device: str = "auto",
        precision: str = "fp32",
        batch_tokens: int | None = None,
    ) -> None:
        """`models` is a forward model, and optionally its reverse. A beam of 1 is greedy decoding."""
        self.forward = Model(models[0], device, precision)
        self.reverse = self.forward.open_reverse(models[1]) if len(models) > 1 else None
        self.beam, self.batch_tokens = beam, batch_tokens

    def search(self, lines: Sequence[str], name: str, first_line: int = 1) -> list[list[Candidate]]:
        """`name` and `first_line` place the lines, for the warning about a long one."""
        sources = self.forward.encode_sources(lines, name, first_line)
        reverse = self.reverse.network if self.reverse else None
        return nbest_lists(self.forward.network, reverse, sources, self.beam, self.batch_tokens)

    def text_of(self, candidate: Candidate) -> str:
        return self.forward.vocabulary.decode(candidate.tokens)
