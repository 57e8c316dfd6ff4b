"""An export, run by CTranslate2 under the rules of our own greedy search."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from amortized_nmt.errors import UserError
from amortized_nmt.model_text import ModelText
from amortized_nmt.progress import log
from amortized_nmt.search.batching import default_batch_tokens, run_in_batches
from amortized_nmt.search.devices import choose_device
from amortized_nmt.tokens import BOS, PAD, Candidate, Tokens, length_cap

COMPUTE_TYPES = {"fp32": "float32", "int8": "int8"}


def _device_for_export(name: str) -> torch.device:
    """CTranslate2's wheel needs CUDA 12's cuBLAS, which a torch for CUDA 13 does not bring."""
    if (device := choose_device(name)).type == "cuda":
        try:
            ctypes.CDLL("libcublas.so.12")
        except OSError:
            lack = "CTranslate2 needs libcublas.so.12 on LD_LIBRARY_PATH to use a GPU"
            if name == "cuda":
                raise UserError(f"{lack}: add it, or set the device to auto or cpu") from None
            log.warning(f"warning: {lack}, so the export runs on the processor")
            return torch.device("cpu")
    return device


class ExportedModel(ModelText):
    def __init__(self, folder: Path, device: str = "auto") -> None:
        import ctranslate2  # here, because no other model needs it

        super().__init__(folder)
        self.device, self.precision = _device_for_export(device), self.description.training["exported_as"]
        self._ids = {piece: token for token, piece in enumerate(self.vocabulary.pieces)}
        self._blanks = set(self.description.blank_tokens)
        try:
            self._translator = ctranslate2.Translator(
                str(folder),
                self.device.type,
                compute_type=COMPUTE_TYPES[self.precision],
                intra_threads=torch.get_num_threads(),
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(f"CTranslate2 cannot run {folder} on {self.device.type}: {error}") from None

    def greedy(self, sources: Sequence[Tokens], batch_tokens: int | None = None) -> list[Candidate]:
        """A candidate's score is CTranslate2's own."""
        texts = [source for source in sources if source]
        found = iter(
            run_in_batches(
                lambda batch: self._decode([texts[index] for index in batch]),
                [len(text) + 1 for text in texts],
                batch_tokens or default_batch_tokens(self.device),
            )
        )
        return [next(found) if source else Candidate([], self._score_of_nothing) for source in sources]

    @cached_property
    def _score_of_nothing(self) -> float:
        return self._scored([], []).forward

    def _decode(self, sources: list[Tokens]) -> list[Candidate]:
        return list(map(self._with_text, sources, self._continued(sources)))

    def _with_text(self, source: Tokens, found: Candidate) -> Candidate:
        """As in our own search: a blank output cannot end, and its last place must take text."""
        last_place = length_cap(len(source)) - 1
        while self._blanks.issuperset(found.tokens):
            start = found.tokens[:last_place]
            (found,) = self._continued([source], start, self._blanks if len(start) == last_place else ())
            if len(found.tokens) <= len(start) or len(start) == last_place:
                break  # so that damaged weights cannot keep this going
        return found

    def _continued(
        self, sources: list[Tokens], start: Sequence[int] = (), banned: Iterable[int] = ()
    ) -> list[Candidate]:
        """Each output has at least one token after `start`."""
        caps, pieces = [length_cap(len(source)) for source in sources], self.vocabulary.pieces
        results: list[Any] = self._translator.translate_batch(
            [[self.source_vocabulary.pieces[token] for token in source] for source in sources],
            [[pieces[token] for token in start]] * len(sources) if start else None,
            beam_size=1,
            max_input_length=0,
            min_decoding_length=len(start) + 1,
            max_decoding_length=max(caps),
            disable_unk=True,
            suppress_sequences=[[pieces[token]] for token in (BOS, PAD, *banned)],
            length_penalty=0,
            return_scores=True,
        )
        # Greedy decoding does not look ahead, so to cut it at its own cap is to have stopped there.
        outputs = [
            [self._ids[piece] for piece in result.hypotheses[0][:cap]]
            for cap, result in zip(caps, results, strict=True)
        ]
        return [
            self._scored(source, output)
            if start or len(output) == cap
            else Candidate(output, result.scores[0])
            for source, output, cap, result in zip(sources, outputs, caps, results, strict=True)
        ]

    def _scored(self, source: Tokens, output: Tokens) -> Candidate:
        """For an output that the search's score does not cover exactly: one that was cut, or begun for it."""
        (result,) = self._translator.score_batch(
            [[self.source_vocabulary.pieces[token] for token in source]],
            [[self.vocabulary.pieces[token] for token in output]],
            max_input_length=0,
        )
        return Candidate(output, sum(result.log_probs))
