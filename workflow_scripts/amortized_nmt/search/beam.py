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
        endings = torch.empty(prefixes.scores.shape, device=prefixes.scores.device)
        scores, parents, tokens = prefixes.best_extensions(beam, endings)
        if scores.isnan().any() or endings.isnan().any():
            raise ExpectedError(NOT_FINITE)

        # An EOS counts only among the best `beam`, and only until the sentence has `beam` candidates.
        counts = finished_counts[prefixes.sentences]
        if ((endings >= scores[:, -1:]) & (endings > -math.inf)).any():
            both = torch.cat([endings, scores], dim=1)
            best, places = (part[:, :beam] for part in both.sort(dim=1, descending=True, stable=True))
            ends = (places < endings.shape[1]) & (best > -math.inf)
            running = counts[:, None] + ends.cumsum(dim=1)
            rows, ranks = (ends & (running <= beam)).nonzero(as_tuple=True)
            outputs = prefixes.tokens_of(rows, places[rows, ranks])
            candidates = map(Candidate, outputs, best[rows, ranks].tolist())
            for sentence, candidate in zip(prefixes.sentences[rows].tolist(), candidates, strict=True):
                finished[sentence].append(candidate)
            counts = finished_counts[prefixes.sentences] = running[:, -1]

        # A beam with nothing to hold keeps a score of -inf, and any token that has an embedding.
        tokens = tokens.masked_fill(scores == -math.inf, EOS)
        prefixes.extend(tokens, scores, (counts < beam) & (scores[:, 0] > -math.inf), parents)
    return [sorted(candidates, key=_cost_per_token) for candidates in finished]


def _cost_per_token(candidate: Candidate) -> float:
    return -candidate.forward / (len(candidate.tokens) + 1)
