"""A model folder run by fairseq's own loader, generator and scorer. The tests compare with this too."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import amortized_nmt.training.compat  # noqa: F401  (fairseq does not import on Python 3.11 without it)
from amortized_nmt.tokens import Candidate, Tokens

# isort: split
from fairseq import checkpoint_utils, utils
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
        for index, found in self._results(generator, sources, None, batch_sentences):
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
        for index, (found,) in self._results(generator, sources, None, batch_sentences):
            best[index] = Candidate(found["tokens"][1:-1].tolist(), _total(found))
        return [best[index] for index in range(len(sources))]

    @torch.inference_mode()
    def score(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens], batch_sentences: int
    ) -> list[float]:
        scorer, scores = SequenceScorer(self.dictionary), {}
        for index, (found,) in self._results(scorer, sources, targets, batch_sentences):
            scores[index] = _total(found)
        return [scores[index] for index in range(len(sources))]

    def _results(
        self, generator: Any, sources: Sequence[Tokens], targets: Sequence[Tokens] | None, size: int
    ) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Each source's index and hypotheses, on the processor wherever the model is."""
        on_gpu = next(self.models[0].parameters()).is_cuda
        for batch in self._batches(sources, targets, size):
            lists = generator.generate(self.models, utils.move_to_cuda(batch) if on_gpu else batch)
            if on_gpu:
                fetch([each for found in lists for each in found])
            yield from zip(batch["id"].tolist(), lists, strict=True)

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


def fetch(hypotheses: list[dict[str, Any]]) -> None:
    """In two copies. One for each hypothesis would add a wait for the GPU that is not fairseq's fault."""
    for key in ("tokens", "positional_scores"):
        parts = [each[key] for each in hypotheses]
        fetched = torch.cat(parts).cpu().split([part.numel() for part in parts])
        for each, part in zip(hypotheses, fetched, strict=True):
            each[key] = part


def _total(hypothesis: dict[str, Any]) -> float:
    """In nats: only fairseq's printed scores are in bits."""
    return float(hypothesis["positional_scores"].sum())
