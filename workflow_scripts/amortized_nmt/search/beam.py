"""Beam search with fairseq's rules for finishing and ranking, and a length cap for each sentence."""

import math
from collections.abc import Sequence

import torch

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import default_batch_tokens, run_in_batches
from amortized_nmt.search.memory import searches_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.stepwise import NOT_FINITE
from amortized_nmt.tokens import EOS, Candidate, LengthCap, Tokens, length_cap


def beam_search(
    network: Network,
    sources: Sequence[Tokens],
    beam: int,
    batch_tokens: int | None = None,
    cap: LengthCap = length_cap,
) -> list[list[Candidate]]:
    """Up to `beam` finished candidates a source, from the best length-normalised score down."""

    def run(batch: list[int]) -> list[list[Candidate]]:
        return search_prefixes(Prefixes(network, [sources[index] for index in batch], beam, cap), beam)

    sizes = [(len(source) + 1) * beam for source in sources]
    return run_in_batches(
        run,
        sizes,
        batch_tokens or default_batch_tokens(network.device),
        most=searches_that_fit(network, beam),
    )


def search_prefixes(prefixes: Prefixes, beam: int) -> list[list[Candidate]]:
    finished: list[list[Candidate]] = [[] for _ in range(len(prefixes.sentences))]
    finished_counts = torch.zeros_like(prefixes.sentences)
    while len(prefixes.sentences):
        # At most `beam` extensions are EOS, so twice as many leave a full beam to go on with.
        scores, parents, tokens = prefixes.best_extensions(2 * beam)
        if scores.isnan().any():
            raise ExpectedError(NOT_FINITE)
        ends = (tokens == EOS) & (scores > -math.inf)

        # An EOS counts only among the best `beam`, and only until the sentence has `beam` candidates.
        counts = finished_counts[prefixes.sentences, None] + ends[:, :beam].cumsum(dim=1)
        rows, ranks = (ends[:, :beam] & (counts <= beam)).nonzero(as_tuple=True)
        candidates = map(
            Candidate, prefixes.tokens_of(rows, parents[rows, ranks]), scores[rows, ranks].tolist()
        )
        for sentence, candidate in zip(prefixes.sentences[rows].tolist(), candidates, strict=True):
            finished[sentence].append(candidate)
        finished_counts[prefixes.sentences] = counts[:, -1]

        scores, ranks = scores.masked_fill(ends, -math.inf).sort(dim=1, descending=True, stable=True)
        scores, ranks = scores[:, :beam], ranks[:, :beam]
        # A beam with nothing to hold keeps a score of -inf, and any token that has an embedding.
        tokens = tokens.gather(1, ranks).masked_fill(scores == -math.inf, EOS)
        unfinished = (counts[:, -1] < beam) & (scores[:, 0] > -math.inf)
        prefixes.extend(tokens, scores, unfinished, parents.gather(1, ranks))
    return [sorted(candidates, key=_cost_per_token) for candidates in finished]


def _cost_per_token(candidate: Candidate) -> float:
    return -candidate.forward / (len(candidate.tokens) + 1)
