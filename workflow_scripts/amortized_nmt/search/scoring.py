"""Forced scoring: the one function behind every reward."""

from collections.abc import Sequence

import torch
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import default_batch_tokens, pad, run_in_batches
from amortized_nmt.search.network import Network
from amortized_nmt.search.stepwise import NOT_FINITE
from amortized_nmt.tokens import EOS, PAD, Tokens

# A step of search touches one token of each row, and scoring all of them at once.
_SHARE_OF_SEARCH_BATCH = 8


def forced_scores(
    network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens], batch_tokens: int | None = None
) -> list[float]:
    """log p(target | source) for each pair: a sum of natural logs, EOS included."""

    def run(batch: list[int]) -> list[float]:
        padded = (pad([side[index] for index in batch], network.device) for side in (sources, targets))
        return _score(network, *padded).tolist()

    # Source lengths run up for one target length and down for the next, so neighbours pad little.
    lengths = [(len(target), len(source)) for source, target in zip(sources, targets, strict=True)]
    keys = [(-target, source if target % 2 else -source) for target, source in lengths]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    budget = (batch_tokens or default_batch_tokens(network.device)) // _SHARE_OF_SEARCH_BATCH
    return run_in_batches(run, [max(pair) + 1 for pair in lengths], budget, order)


def _score(network: Network, sources: Tensor, targets: Tensor) -> Tensor:
    previous = targets.roll(1, dims=1)
    previous[:, 0] = EOS
    states = network.decode(
        previous,
        network.positions(targets.shape[1]),
        network.encode(sources),
        lambda _, queries, keys_values: network.attend(queries, keys_values, None, causal=True),
    )
    # Padding skips the output layer, and only one block's distributions exist at a time.
    real = targets != PAD
    rows = network.output_block_rows
    blocks = zip(states[real].split(rows), targets[real].split(rows), strict=True)
    picked = [network.log_probabilities(block).gather(1, tokens[:, None]) for block, tokens in blocks]
    scores = torch.zeros(targets.shape, device=targets.device).masked_scatter_(real, torch.cat(picked)).sum(1)
    if not scores.isfinite().all():
        raise ExpectedError(NOT_FINITE)
    return scores
