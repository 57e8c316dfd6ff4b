"""Beam search with fairseq's rules for finishing and ranking, and a length cap for each sentence."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import default_batch_tokens, run_in_batches
from amortized_nmt.search.lists import Lists
from amortized_nmt.search.memory import searches_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.ragged import Ragged, integers
from amortized_nmt.search.stepwise import NOT_FINITE
from amortized_nmt.tokens import EOS, PAD, Candidate, LengthCap, Tokens, length_cap


def beam_search(
    network: Network,
    sources: Sequence[Tokens],
    beam: int,
    batch_tokens: int | None = None,
    cap: LengthCap = length_cap,
) -> list[list[Candidate]]:
    """Up to `beam` finished candidates a source, from the best length-normalised score down."""
    return beam_lists(network, sources, beam, batch_tokens, cap).candidates(len(sources))


def beam_lists(
    network: Network, sources: Sequence[Tokens], beam: int, batch_tokens: int | None, cap: LengthCap
) -> Lists:
    parts = []

    def run(batch: list[int]) -> list[None]:
        found = search_prefixes(Prefixes(network, [sources[index] for index in batch], beam, cap), beam)
        parts.append(found._replace(sentences=integers(batch, network.device)[found.sentences]))
        return [None] * len(batch)

    sizes = [(len(source) + 1) * beam for source in sources]
    budget = batch_tokens or default_batch_tokens(network.device)
    run_in_batches(run, sizes, budget, most=searches_that_fit(network, beam, budget))
    return Lists.joined(parts, network.device)


def search_prefixes(prefixes: Prefixes, beam: int) -> Lists:
    """A step waits for the device only once, to learn which sentences go on."""
    count, device = len(prefixes.sentences), prefixes.scores.device
    # Each sentence's finished candidates, and a last slot for the writes that are not wanted.
    outputs = torch.full((count, beam + 1, prefixes.largest_cap + 1), PAD, device=device)
    totals = torch.full((count, beam + 1), -math.inf, device=device)
    counts, highest = torch.zeros_like(prefixes.sentences), []
    while len(sentences := prefixes.sentences):
        endings = torch.empty_like(prefixes.scores, memory_format=torch.contiguous_format)
        scores, parents, tokens = prefixes.best_extensions(beam, endings)
        both = torch.cat([endings, scores], dim=1)
        highest.append(both.max())  # NaN if any is

        # An EOS counts only among the best `beam`, and only until the sentence has `beam` candidates.
        best, places = (part[:, :beam] for part in both.sort(dim=1, descending=True, stable=True))
        goes_on = (places >= endings.shape[1]) | (best == -math.inf)
        running = (~goes_on).cumsum(dim=1).add_(counts[sentences, None])
        slots = (running - 1).masked_fill_(goes_on, beam).clamp_(max=beam)
        ended = places.masked_fill(goes_on, 0)[..., None].expand(-1, -1, prefixes.length)
        outputs[sentences[:, None], slots, : prefixes.length] = prefixes.tokens[..., 1:].gather(1, ended)
        totals[sentences[:, None], slots] = best
        counts[sentences] = running[:, -1]

        # A beam with nothing to hold keeps a score of -inf, and any token that has an embedding.
        alive = scores > -math.inf
        prefixes.extend(
            tokens.masked_fill(~alive, EOS), scores, (running[:, -1] < beam) & alive[:, 0], parents
        )
    if torch.stack(highest).isnan().any():
        raise ExpectedError(NOT_FINITE)
    return _ranked(outputs, totals[:, :beam].double())


def _ranked(outputs: Tensor, totals: Tensor) -> Lists:
    """By cost per token. A slot that was never filled has a total of -inf."""
    _, slots, room = outputs.shape
    lengths = (outputs[:, :-1] != PAD).sum(dim=2)
    order = (-totals / (lengths + 1)).argsort(dim=1, stable=True)
    sentences, ranks = (totals.gather(1, order) > -math.inf).nonzero(as_tuple=True)
    own = order[sentences, ranks]
    found = Ragged(outputs.flatten(), (sentences * slots + own) * room, lengths[sentences, own])
    return Lists(sentences, found.compact(), totals[sentences, own])
