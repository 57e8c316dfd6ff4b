"""Beam search and rerank (BSR), and the choice between the ways to decode."""

from collections.abc import Sequence

from amortized_nmt.search.batching import default_batch_tokens
from amortized_nmt.search.beam import beam_lists
from amortized_nmt.search.lists import Lists
from amortized_nmt.search.network import Network
from amortized_nmt.search.pruning import pruned_scores
from amortized_nmt.search.scoring import Pairs, pair_scores, shared_targets
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.tokens import Candidate, LengthCap, Tokens, length_cap


def _wide_batch_tokens(network: Network, room: int = 1) -> int:
    """On a processor, each step pays for Python and for fetching the weights, however small its batch.

    A narrow network has the memory for more tokens. `room` is as many times more again.
    """
    factor = min(4, max(1, room * 512 // network.width)) if network.device.type == "cpu" else 1
    return factor * default_batch_tokens(network.device)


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
        single = [[candidate] for candidate in greedy(forward, sources, batch_tokens, cap)]
        if reverse is None:
            return single
        lists = Lists.of(single, forward.device)
    else:
        room = 2 if forward.heads_fill_vectors else 1  # the kernels then thin its cache
        lists = beam_lists(forward, sources, beam, batch_tokens or _wide_batch_tokens(forward, room), cap)
        batch_tokens = batch_tokens or _wide_batch_tokens(forward)
    if reverse is None or not sources:
        return lists.candidates(len(sources))
    if prune_at is not None:
        return lists.candidates(len(sources), *pruned_scores(reverse, sources, lists, prune_at, batch_tokens))
    originals, rows = shared_targets(reverse, sources)
    pairs = Pairs(lists.outputs, originals, rows[lists.sentences])
    return lists.candidates(len(sources), pair_scores(reverse, pairs, batch_tokens))
