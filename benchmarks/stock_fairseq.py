"""A model folder run by fairseq's own loader, generator and scorer. The tests compare with this too."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import amortized_nmt.training.compat  # noqa: F401  (fairseq does not import on Python 3.11 without it)
from amortized_nmt.tokens import Candidate, Tokens

# isort: split
from fairseq import checkpoint_utils
from fairseq.data import LanguagePairDataset
from fairseq.iterative_refinement_generator import IterativeRefinementGenerator
from fairseq.sequence_generator import SequenceGenerator
from fairseq.sequence_scorer import SequenceScorer


class StockModel:
    def __init__(self, folder: Path) -> None:
        self.models, config, task = checkpoint_utils.load_model_ensemble_and_task(
            [str(folder / "model.pt")], arg_overrides={"data": str(folder)}
        )
        self.dictionary = task.target_dictionary
        self.models[0].prepare_for_inference_(config)

    @torch.inference_mode()
    def generate(
        self, sources: Sequence[Tokens], beam: int, batch_sentences: int, longest: int | None = None
    ) -> list[list[Candidate]]:
        generator = SequenceGenerator(
            self.models,
            self.dictionary,
            beam,
            max_len_a=0 if longest else 1.2,
            max_len_b=longest or 20,
            unk_penalty=math.inf,
        )
        lists = {}
        for batch in self._batches(sources, None, batch_sentences):
            for index, found in zip(
                batch["id"].tolist(), generator.generate(self.models, batch), strict=True
            ):
                lists[index] = [Candidate(each["tokens"][:-1].tolist(), _total(each)) for each in found]
        return [lists[index] for index in range(len(sources))]

    @torch.inference_mode()
    def refine(
        self, sources: Sequence[Tokens], passes: int, length_beam: int, batch_sentences: int
    ) -> list[Candidate]:
        """As with `--iter-decode-force-max-iter`, without which it can stop with masks in its output."""
        generator = IterativeRefinementGenerator(
            self.dictionary, max_iter=passes - 1, beam_size=length_beam, adaptive=False
        )
        best = {}
        for batch in self._batches(sources, None, batch_sentences):
            for index, (found,) in zip(
                batch["id"].tolist(), generator.generate(self.models, batch), strict=True
            ):
                best[index] = Candidate(found["tokens"][1:-1].tolist(), _total(found))
        return [best[index] for index in range(len(sources))]

    @torch.inference_mode()
    def score(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], batch_sentences: int
    ) -> list[float]:
        scorer, scores = SequenceScorer(self.dictionary), {}
        for batch in self._batches(sources, targets, batch_sentences):
            for index, (found,) in zip(
                batch["id"].tolist(), scorer.generate(self.models, batch), strict=True
            ):
                scores[index] = _total(found)
        return [scores[index] for index in range(len(sources))]

    def _batches(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens] | None, size: int
    ) -> Iterator[Any]:
        """Sorted by length, as `fairseq-generate` has them."""

        def side(sentences: Sequence[Tokens]) -> tuple[Any, ...]:
            tensors = [torch.tensor([*tokens, self.dictionary.eos()]) for tokens in sentences]
            return tensors, [len(tensor) for tensor in tensors], self.dictionary

        data = LanguagePairDataset(*side(sources), *(side(targets) if targets else ()), shuffle=False)
        order = data.ordered_indices().tolist()
        for start in range(0, len(order), size):
            yield data.collater([data[index] for index in order[start : start + size]])


def _total(hypothesis: dict[str, Any]) -> float:
    """In nats: only fairseq's printed scores are in bits."""
    return float(hypothesis["positional_scores"].sum())
