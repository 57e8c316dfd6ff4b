"""Models and a beam width, applied to raw text. Jobs, timings and `translate` all go through this."""

from collections.abc import Sequence
from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.models import Model
from amortized_nmt.progress import log
from amortized_nmt.search.refinement import LONGEST, refine
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.settings.values import MAX_LENGTH_BEAM
from amortized_nmt.tokens import DEFAULT_PASSES, Candidate


class Translator:
    def __init__(
        self,
        models: Sequence[Path],
        beam: int,
        device: str = "auto",
        precision: str = "fp32",
        batch_tokens: int | None = None,
        passes: int | None = None,
    ) -> None:
        """`models` is a forward model, and optionally its reverse. A beam of 1 is greedy decoding.

        A non-autoregressive model takes `passes`, and its beam is one of lengths.
        """
        self.forward = Model(models[0], device, precision, any_kind=len(models) == 1)
        if passes and not self.forward.refines:
            raise UserError(f"{models[0]} decodes from left to right, so it takes no number of passes")
        if self.forward.refines and beam > MAX_LENGTH_BEAM:
            raise UserError(f"the beam of {models[0]} is one of lengths, and at most {MAX_LENGTH_BEAM}")
        self.passes = (passes or DEFAULT_PASSES) if self.forward.refines else None
        self.reverse = self.forward.open_reverse(models[1]) if len(models) > 1 else None
        self.beam, self.batch_tokens = beam, batch_tokens

    def search(self, lines: Sequence[str], name: str, first_line: int = 1) -> list[list[Candidate]]:
        """`name` and `first_line` place the lines, for the warning about a long one."""
        sources = self.forward.encode_sources(lines, name, first_line)
        if self.passes:
            found = refine(self.forward.network, sources, self.passes, self.beam, self.batch_tokens)
            for number, (source, each) in enumerate(zip(sources, found, strict=True), first_line):
                if trouble := _length_trouble(len(source), each.predicted_length):
                    log.warning(f"warning: {name}, line {number}, {trouble}")
            return [each.candidates for each in found]
        reverse = self.reverse.network if self.reverse else None
        return nbest_lists(self.forward.network, reverse, sources, self.beam, self.batch_tokens)

    def text_of(self, candidate: Candidate) -> str:
        return self.forward.vocabulary.decode(candidate.tokens)


def _length_trouble(source_length: int, predicted: int) -> str | None:
    if source_length > LONGEST or predicted == LONGEST:
        return f"may need more than the {LONGEST} subwords that a non-autoregressive model can write"
    if source_length and not predicted:
        return "has a predicted length of 0; its translation gets at least one subword"
    return None
