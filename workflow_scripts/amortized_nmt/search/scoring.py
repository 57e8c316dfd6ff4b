"""Forced scoring: the one function behind every reward."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import Result, default_batch_tokens, pad, run_in_batches, run_in_slices
from amortized_nmt.search.memory import tokens_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.stepwise import NOT_FINITE
from amortized_nmt.tokens import EOS, PAD, Tokens

# A step of search touches one token of each row, and scoring or refining all of them at once.
SHARE_OF_SEARCH_BATCH = 8


def forced_scores(
    network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens], batch_tokens: int | None = None
) -> list[float]:
    """log p(target | source) for each pair: a sum of natural logs, EOS included."""

    return _score_all(network, sources, targets, batch_tokens, lambda scores: scores.sum(dim=1).tolist())


def padded_scores(network: Network, sources: Tensor, targets: Tensor, rows: Tensor) -> Tensor:
    """The forced score of `targets[rows[i]]` given `sources[i]`. Both are as `pad` makes them, or wider."""
    given, wanted = Ragged.of_padded(sources), Ragged.of_padded(targets)
    totals = torch.empty(len(rows), device=network.device)
    lengths = torch.stack([given.lengths, wanted.lengths[rows]])
    order = (torch.where(lengths[1] % 2 == 1, lengths[0], -lengths[0]) - (lengths[1] << 32)).argsort(
        stable=True
    )
    lengths = lengths[:, order].cpu()

    def run(batch: slice) -> None:
        pairs, (source_length, target_length) = order[batch], lengths[:, batch].amax(dim=1).tolist()
        distinct, own = rows[pairs].unique(return_inverse=True)
        shared, encoded = (
            wanted.take(distinct).padded(target_length),
            network.encode(given.take(pairs).padded(source_length)),
        )
        positions = network.positions(target_length + 1)
        states = network.decode(shifted(shared), positions, encoded, network.attend_causally, own)
        totals[pairs] = token_scores(network, states, shared[own]).sum(dim=1)

    run_in_slices(run, lengths.amax(dim=0) + 1, whole_sentence_budget(network))
    return totals


def step_scores(network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> list[list[float]]:
    """The terms of each forced score: one for each token, and the last for EOS."""
    padded = _score_all(network, sources, targets, None, Tensor.tolist)
    return [scores[: len(target) + 1] for scores, target in zip(padded, targets, strict=True)]


def whole_sentence_budget(network: Network, batch_tokens: int | None = None) -> int:
    asked = (batch_tokens or default_batch_tokens(network.device)) // SHARE_OF_SEARCH_BATCH
    return int(min(asked, tokens_that_fit(network)))


def shifted(targets: Tensor) -> Tensor:
    """The decoder's input for padded targets: EOS, then each token but the last."""
    previous = targets.roll(1, dims=1)
    previous[:, 0] = EOS
    return previous.masked_fill_(targets == PAD, PAD)


def _score_all(
    network: Network,
    sources: Sequence[Tokens],
    targets: Sequence[Tokens],
    batch_tokens: int | None,
    read: Callable[[Tensor], list[Result]],
) -> list[Result]:
    def run(batch: list[int]) -> list[Result]:
        return read(_score(network, *([side[index] for index in batch] for side in (sources, targets))))

    return run_on_pairs(run, network, sources, targets, batch_tokens)


def run_on_pairs(
    run: Callable[[list[int]], list[Result]],
    network: Network,
    sources: Sequence[Tokens],
    targets: Sequence[Tokens],
    batch_tokens: int | None,
) -> list[Result]:
    # Source lengths run up for one target length and down for the next, so neighbours pad little.
    lengths = [(len(target), len(source)) for source, target in zip(sources, targets, strict=True)]
    keys = [(-target, source if target % 2 else -source) for target, source in lengths]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    budget = whole_sentence_budget(network, batch_tokens)
    return run_in_batches(run, [max(pair) + 1 for pair in lengths], budget, order)


def shared_targets(network: Network, wanted: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """The distinct ones, padded, and each pair's row among them. An n-best list wants one target."""
    places: dict[tuple[int, ...], int] = {}
    own = [places.setdefault(tuple(target), len(places)) for target in wanted]
    distinct = pad(list(map(list, places)), network.device)
    return distinct, distinct.new_tensor(own)


def forced_states(
    network: Network, sources: Sequence[Tokens], wanted: Sequence[Tokens]
) -> tuple[Tensor, Tensor]:
    """The decoder's last states, and the padded targets."""
    distinct, rows = shared_targets(network, wanted)
    encoded, positions = network.encode(pad(sources, network.device)), network.positions(distinct.shape[1])
    return network.decode(shifted(distinct), positions, encoded, network.attend_causally, rows), distinct[
        rows
    ]


def _score(network: Network, sources: list[Tokens], wanted: list[Tokens]) -> Tensor:
    return token_scores(network, *forced_states(network, sources, wanted))


def token_scores(network: Network, states: Tensor, targets: Tensor) -> Tensor:
    """(sentences, length), 0 at padding."""
    real = targets != PAD  # padding skips the output layer
    scores = network.scores_in_place(states[real], targets[real], real)
    if not scores.isfinite().all():
        raise ExpectedError(NOT_FINITE)
    return scores
