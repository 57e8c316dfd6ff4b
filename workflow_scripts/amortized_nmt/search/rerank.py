"""Beam search and rerank (BSR), and the choice between the ways to decode."""

from collections.abc import Sequence

from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.network import Network
from amortized_nmt.search.pruning import pruned_lists
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.tokens import Candidate, LengthCap, Tokens, length_cap


def nbest_lists(
    forward: Network,
    reverse: Network | None,
    sources: Sequence[Tokens],
    beam: int,
    batch_tokens: int | None = None,
    cap: LengthCap = length_cap,
    prune_at: float | None = None,
) -> list[list[Candidate]]:
    """Each source's candidates in the beam's own order, with reverse scores if there is a reverse model.

    `tokens.best_candidate` picks the winner for any γ, or for `prune_at` alone if that is given.
    """
    if beam == 1:
        lists = [[candidate] for candidate in greedy(forward, sources, batch_tokens, cap)]
    else:
        lists = beam_search(forward, sources, beam, batch_tokens, cap)
    if reverse is None:
        return lists
    if prune_at is not None:
        return pruned_lists(reverse, sources, lists, prune_at, batch_tokens)
    translations = [candidate.tokens for candidates in lists for candidate in candidates]
    originals = [source for source, candidates in zip(sources, lists, strict=True) for _ in candidates]
    scores = iter(forced_scores(reverse, translations, originals, batch_tokens))
    return [[each._replace(reverse=next(scores)) for each in candidates] for candidates in lists]
