"""Beam search on the mean of several models' probabilities."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from amortized_nmt.search.batching import default_batch_tokens, run_in_batches
from amortized_nmt.search.beam import search_prefixes
from amortized_nmt.search.memory import searches_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.tokens import Candidate, Tokens, length_cap


class _SharedPrefixes(Prefixes):
    """The first model's prefixes, which the others follow. All have one architecture and vocabulary."""

    def __init__(self, networks: Sequence[Network], sources: Sequence[Tokens], beam: int) -> None:
        super().__init__(networks[0], sources, beam, length_cap)
        self._others = [Prefixes(network, sources, beam, length_cap) for network in networks[1:]]

    def advance(self) -> Tensor:
        return torch.cat([super().advance(), *(other.advance() for other in self._others)], dim=2)

    def next_token_scores(self, states: Tensor, block: slice = slice(None)) -> Tensor:
        scorers = [super().next_token_scores, *(other.next_token_scores for other in self._others)]
        parts = states.chunk(len(scorers), dim=2)
        scores = torch.stack([score(part, block) for score, part in zip(scorers, parts, strict=True)])
        return scores.logsumexp(dim=0) - math.log(len(scorers))

    def extend(
        self, tokens: Tensor, scores: Tensor, unfinished: Tensor | None = None, parents: Tensor | None = None
    ) -> None:
        super().extend(tokens, scores, unfinished, parents)
        for other in self._others:
            other.extend(tokens, scores, unfinished, parents)


def ensemble_beam_search(
    networks: Sequence[Network], sources: Sequence[Tokens], beam: int, batch_tokens: int | None = None
) -> list[list[Candidate]]:
    def run(batch: list[int]) -> list[list[Candidate]]:
        prefixes = _SharedPrefixes(networks, [sources[index] for index in batch], beam)
        return search_prefixes(prefixes, beam).candidates(len(batch))

    sizes = [(len(source) + 1) * beam * len(networks) for source in sources]
    budget = batch_tokens or default_batch_tokens(networks[0].device)
    alone = searches_that_fit(networks[0], beam, budget)
    return run_in_batches(run, sizes, budget, most=lambda size: alone(size // len(networks)) / len(networks))
