"""Models and a beam width, applied to raw text. Jobs, timings and `translate` all go through this."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from amortized_nmt.errors import UserError
from amortized_nmt.exported_model import ExportedModel
from amortized_nmt.language_term import LanguageTerm, language_term
from amortized_nmt.models import Model
from amortized_nmt.progress import log
from amortized_nmt.search.memory import has_room_for_fp32, keep_within
from amortized_nmt.search.refinement import LONGEST, refine
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.ties import TieBreakers
from amortized_nmt.settings.values import MAX_LENGTH_BEAM
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.tokens import DEFAULT_PASSES, Candidate

RERANKING_BEAM = 50
_CHUNK_CANDIDATES = {"cpu": 5000, "cuda": 50_000}  # enough for good batches, few enough for steady output


class Scored(NamedTuple):
    """A term that no model was given for is None, and so is `reward` without a γ."""

    translation: str
    forward_reward: float
    reverse_reward: float | None = None
    lm_reward: float | None = None
    reward: float | None = None


def precision_for(model: Path, asked: str | None) -> str:
    """A user's choice. An export has the precision that it was made in."""
    own = read_description(model).training.get("exported_as")
    if own and asked not in (None, "auto", own):
        raise UserError(f"{model} was exported in {own}, and cannot run in {asked}")
    return asked or "fp32"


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
        """`models` is a forward model, then optionally its reverse, then optionally a language model.

        A beam of 1 is greedy decoding. A non-autoregressive model takes `passes`, and a beam of lengths.
        """
        kind = read_description(models[0]).kind
        if kind == "language":
            raise UserError(f"{models[0]} is a language model, so it cannot translate")
        if passes and kind != "cmlm":
            raise UserError(f"{models[0]} decodes from left to right, so it takes no number of passes")
        self.passes = (passes or DEFAULT_PASSES) if kind == "cmlm" else None
        self._folder, self._kind, self.batch_tokens = models[0], kind, batch_tokens
        self.set_beam(beam)
        self.reverse: Model | None = None
        self.language: LanguageTerm | None = None
        self.tie_breakers: TieBreakers | None = None
        self.forward: Model | ExportedModel
        if kind == "ctranslate2" and len(models) == 1:
            self.forward = ExportedModel(models[0], device)
            return
        self.forward = Model(models[0], device, precision, any_kind=len(models) == 1)
        if len(models) > 1:
            self.reverse = self.forward.open_reverse(models[1])
            self.language = language_term(models, self.forward)

    def set_beam(self, beam: int) -> None:
        if self._kind == "cmlm" and beam > MAX_LENGTH_BEAM:
            raise UserError(f"the beam of {self._folder} is one of lengths, and at most {MAX_LENGTH_BEAM}")
        if self._kind == "ctranslate2" and beam > 1:
            raise UserError(
                f"{self._folder} is an export, which decodes greedily: use its original for a beam"
            )
        self.beam = beam

    def open_tie_breakers(self, memory_mb: int | None = None, chunk_sentences: int = 0) -> None:
        """From now on, fp32 decides the near ties of reranking in int8. Call it before `keep_within`."""
        if not (isinstance(self.forward, Model) and self.reverse) or self.language:
            return
        models = self.forward, self.reverse
        if self.forward.precision == "int8" and (
            memory_mb is None
            or has_room_for_fp32([each.network for each in models], memory_mb, chunk_sentences * self.beam)
        ):
            self.tie_breakers = TieBreakers(*(Model(each.folder, "cpu").network for each in models))

    def keep_within(self, memory_mb: int | None, chunk_sentences: int) -> None:
        """Size batches so that this process, or on a GPU torch, stays under `memory_mb`."""
        if memory_mb is None:
            return
        if not isinstance(self.forward, Model):
            raise UserError(f"{self._folder} is an export, whose memory is CTranslate2's to manage")
        models = [self.forward, self.reverse, self.language.model if self.language else None]
        networks = [*(model.network for model in models if model), *(self.tie_breakers or ())]
        keep_within(networks, memory_mb, chunk_sentences * self.beam)

    @property
    def chunk_size(self) -> int:
        """How many lines to search at once."""
        return max(250, _CHUNK_CANDIDATES[self.forward.device.type] // self.beam)

    def search(
        self,
        lines: Sequence[str],
        name: str,
        first_line: int = 1,
        gamma: float | None = None,
        prune: bool = True,
    ) -> list[list[Candidate]]:
        """`name` and `first_line` place the lines, for the warning about a long one.

        With `gamma`, the lists serve to pick the winner at that γ. Without `prune`, they keep every score.
        """
        sources = self.forward.encode_sources(lines, name, first_line)
        if isinstance(self.forward, ExportedModel):
            return [[each] for each in self.forward.greedy(sources, self.batch_tokens)]
        if self.passes:
            found = refine(self.forward.network, sources, self.passes, self.beam, self.batch_tokens)
            for number, (source, each) in enumerate(zip(sources, found, strict=True), first_line):
                if trouble := _length_trouble(len(source), each.predicted_length):
                    log.warning(f"warning: {name}, line {number}, {trouble}")
            return [each.candidates for each in found]
        reverse = self.reverse.network if self.reverse else None
        prune_at = gamma if prune and not self.language else None
        lists = nbest_lists(
            self.forward.network, reverse, sources, self.beam, self.batch_tokens, prune_at=prune_at
        )
        if self.tie_breakers and gamma is not None:
            return self.tie_breakers.applied_to(sources, lists, gamma, self.batch_tokens)
        return self.language.added_to(lists) if self.language else lists

    def text_of(self, candidate: Candidate) -> str:
        return self.forward.vocabulary.decode(candidate.tokens)

    def ranked(self, candidates: list[Candidate], gamma: float | None, lm_weight: float = 0) -> list[Scored]:
        """The winner first."""
        return ranked(list(map(self.text_of, candidates)), candidates, gamma, lm_weight)


def ranked(
    texts: list[str], candidates: list[Candidate], gamma: float | None, lm_weight: float
) -> list[Scored]:
    """By reward, or without a γ as they are. Ties keep their order."""
    rows = [
        Scored(
            text,
            each.forward,
            each.reverse,
            each.language,
            None if gamma is None else each.reward(gamma, lm_weight),
        )
        for text, each in zip(texts, candidates, strict=True)
    ]
    return sorted(rows, key=lambda row: -(row.reward or 0))


def _length_trouble(source_length: int, predicted: int) -> str | None:
    if source_length > LONGEST or predicted == LONGEST:
        return f"may need more than the {LONGEST} subwords that a non-autoregressive model can write"
    if source_length and not predicted:
        return "has a predicted length of 0; its translation gets at least one subword"
    return None
