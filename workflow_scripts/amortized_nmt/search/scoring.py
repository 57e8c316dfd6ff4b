"""Forced scoring: the one function behind every reward."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.search.batching import default_batch_tokens, run_in_slices
from amortized_nmt.search.memory import tokens_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.ragged import Ragged, integers
from amortized_nmt.search.stepwise import require_finite
from amortized_nmt.tokens import EOS, PAD, Tokens

# A step of search touches one token of each row, and scoring or refining all of them at once.
SHARE_OF_SEARCH_BATCH = 8


class Pairs(NamedTuple):
    """Source i has the target `rows[i]`."""

    sources: Ragged
    targets: Ragged
    rows: Tensor


def forced_scores(
    network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens], batch_tokens: int | None = None
) -> list[float]:
    """log p(target | source) for each pair: a sum of natural logs, EOS included."""
    return pair_scores(network, _pairs(network, sources, targets), batch_tokens).tolist()


def scores_both_ways(
    forward: Network,
    reverse: Network,
    sources: Sequence[Tokens],
    translations: Sequence[Tokens],
    batch_tokens: int | None = None,
) -> list[tuple[float, float]]:
    """log p_f(y|x) and log p_r(x|y) of each pair."""
    there = forced_scores(forward, sources, translations, batch_tokens)
    back = forced_scores(reverse, translations, sources, batch_tokens)
    return list(zip(there, back, strict=True))


def padded_scores(network: Network, sources: Tensor, targets: Tensor, rows: Tensor) -> Tensor:
    """The forced score of `targets[rows[i]]` given `sources[i]`. Both are as `pad` makes them, or wider."""
    return pair_scores(network, Pairs(Ragged.of_padded(sources), Ragged.of_padded(targets), rows))


def pair_scores(network: Network, pairs: Pairs, batch_tokens: int | None = None) -> Tensor:
    totals = torch.empty(len(pairs.rows), device=network.device)

    def read(batch: Tensor, states: Tensor, targets: Tensor) -> None:
        totals[batch] = token_scores(network, states, targets).sum(dim=1)

    run_on_pairs(read, network, pairs, batch_tokens)
    return require_finite(totals)


def step_scores(network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> list[list[float]]:
    """The terms of each forced score: one for each token, and the last for EOS."""
    padded: dict[int, list[float]] = {}

    def read(batch: Tensor, states: Tensor, wanted: Tensor) -> None:
        scores = require_finite(token_scores(network, states, wanted))
        padded.update(zip(batch.tolist(), scores.tolist(), strict=True))

    run_on_pairs(read, network, _pairs(network, sources, targets), None)
    return [padded[index][: len(target) + 1] for index, target in enumerate(targets)]


def whole_sentence_budget(network: Network, batch_tokens: int | None = None) -> int:
    # A narrow network needs more tokens to keep a GPU busy, and they take less memory.
    share = min(SHARE_OF_SEARCH_BATCH, max(2, network.width // 64))
    share = SHARE_OF_SEARCH_BATCH if network.device.type == "cpu" else share
    return int(min((batch_tokens or default_batch_tokens(network.device)) // share, tokens_that_fit(network)))


def shifted(targets: Tensor) -> Tensor:
    """The decoder's input for padded targets: EOS, then each token but the last."""
    previous = targets.roll(1, dims=1)
    previous[:, 0].fill_(EOS)
    return previous.masked_fill_(targets == PAD, PAD)


def shared_targets(network: Network, wanted: Sequence[Tokens]) -> tuple[Ragged, Tensor]:
    """All of them, and for each the first that equals it. An n-best list wants one target."""
    firsts: dict[tuple[int, ...], int] = {}
    rows = [firsts.setdefault(tuple(target), row) for row, target in enumerate(wanted)]
    return Ragged.of(wanted, network.device), integers(rows, network.device)


def _pairs(network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Pairs:
    assert len(sources) == len(targets)
    return Pairs(Ragged.of(sources, network.device), *shared_targets(network, targets))


def run_on_pairs(
    read: Callable[[Tensor, Tensor, Tensor], None], network: Network, pairs: Pairs, batch_tokens: int | None
) -> None:
    """`read` gets each batch's places among the pairs, the decoder's last states, and the padded targets."""
    sources, targets, rows = pairs
    given, wanted = sources.lengths, targets.lengths[rows]
    # Source lengths run up for one target length and down for the next, so neighbours pad little.
    order = (torch.where(wanted % 2 == 1, given, -given) - (wanted << 32)).argsort(stable=True)
    lengths = torch.stack([given, wanted])[:, order].cpu()

    def run(part: slice) -> None:
        batch, (source_length, target_length) = order[part], lengths[:, part].amax(dim=1).tolist()
        distinct, own = rows[batch].unique(return_inverse=True)
        shared, positions = targets.take(distinct).padded(target_length), network.positions(target_length + 1)
        encoded = network.encode(sources.take(batch).padded(source_length))
        states = network.decode(shifted(shared), positions, encoded, network.attend_causally, own)
        del encoded
        read(batch, states, shared[own])

    run_in_slices(run, lengths.amax(dim=0) + 1, whole_sentence_budget(network, batch_tokens))


def token_scores(network: Network, states: Tensor, targets: Tensor) -> Tensor:
    """(sentences, length), 0 at padding."""
    real = targets != PAD  # padding skips the output layer
    places = real.nonzero(as_tuple=True)
    return network.scores_in_place(states[places], targets[places], real)
