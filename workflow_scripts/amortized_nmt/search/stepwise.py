"""Greedy decoding and sampling: one prefix a sentence."""

import math
import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import default_batch_tokens, run_in_batches, run_in_slices
from amortized_nmt.search.memory import searches_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes, caps_of
from amortized_nmt.search.ragged import Ragged, integers
from amortized_nmt.tokens import EOS, PAD, Candidate, LengthCap, Tokens, length_cap

NOT_FINITE = "the model's scores are not finite: its weights are damaged, or overflow in this precision"
_GREEDY_TEMPERATURE = 1e-9


def require_finite(scores: Tensor) -> Tensor:
    if not scores.isfinite().all():
        raise ExpectedError(NOT_FINITE)
    return scores


Step = Callable[[Prefixes, Tensor], tuple[Tensor, Tensor]]
"""(prefixes, the number of each one's sentence) -> their next tokens and new scores, both (rows, 1)."""


def greedy(
    network: Network, sources: Sequence[Tokens], batch_tokens: int | None = None, cap: LengthCap = length_cap
) -> list[Candidate]:
    def best(prefixes: Prefixes, _: Tensor) -> tuple[Tensor, Tensor]:
        scores, _, tokens = prefixes.best_extensions(1)
        return tokens, scores

    return _decode(network, sources, best, batch_tokens, cap)


def sample(
    network: Network,
    sources: Sequence[Tokens],
    streams: Sequence[random.Random],
    temperature: float | Sequence[float] = 1.0,
    batch_tokens: int | None = None,
    cap: LengthCap = length_cap,
) -> list[Candidate]:
    """One draw a sentence, at one temperature or one for each. Scores are the model's own, untempered.

    Each sentence takes its random numbers from its own stream, so batching changes no draw.
    """
    temperatures = torch.tensor(temperature, dtype=torch.float32, device=network.device).expand(len(sources))
    temperatures = temperatures.clamp(min=_GREEDY_TEMPERATURE)

    def draw(prefixes: Prefixes, sentences: Tensor) -> tuple[Tensor, Tensor]:
        shares = temperatures.new_tensor([1 - streams[each].random() for each in sentences.tolist()])
        return _drawn(prefixes, temperatures[sentences], shares)

    return _decode(network, sources, draw, batch_tokens, cap)


def sampler(
    network: Network, sources: Ragged, generator: torch.Generator, temperature: float
) -> Callable[[Tensor], Ragged]:
    """The same with no Python for each sentence: rows of `sources` -> their outputs, on the host.

    It is quickest if the rows go from the longest source down.
    """
    device, caps = network.device, caps_of(sources.lengths, length_cap)
    # Each sentence has a run of numbers of its own, so batching changes no draw.
    shares = (1 - torch.rand(int((caps + 1).sum()), generator=generator)).to(device)
    firsts = ((caps + 1).cumsum(dim=0) - caps - 1).to(device)
    temperatures = torch.full_like(firsts, max(temperature, _GREEDY_TEMPERATURE), dtype=torch.float32)

    def draw(prefixes: Prefixes, sentences: Tensor) -> tuple[Tensor, Tensor]:
        return _drawn(prefixes, temperatures[sentences], shares[firsts[sentences] + prefixes.length])

    def outputs_of(rows: Tensor) -> Ragged:
        parts = []

        def run(batch: slice) -> None:
            prefixes = Prefixes(network, sources.take(rows[batch]).padded().to(device), 1, caps[rows[batch]])
            outputs, _ = _completed(prefixes, rows[batch].to(device), draw)
            parts.append(Ragged(*(each.cpu() for each in outputs)))

        run_in_slices(run, sources.lengths[rows] + 1, default_batch_tokens(device))
        return Ragged.joined(parts)

    return outputs_of


def _drawn(prefixes: Prefixes, temperatures: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    states, rows, chosen, gains = prefixes.advance(), prefixes.network.output_block_rows, [], []
    for block in (slice(start, start + rows) for start in range(0, len(states), rows)):
        options = prefixes.next_token_scores(states, block)[:, 0]
        chosen.append(draw_from(options / temperatures[block, None], shares[block])[:, None])
        gains.append(options.gather(1, chosen[-1]))
    return torch.cat(chosen), prefixes.scores + torch.cat(gains)


def draw_from(scores: Tensor, shares: Tensor) -> Tensor:
    """A sample of each row's softmax. `shares` is uniform in (0, 1]: at 0, an impossible token could win."""
    cumulative = scores.softmax(dim=1).cumsum_(dim=1)
    tokens = torch.searchsorted(cumulative, shares[:, None] * cumulative[:, -1:])[:, 0]
    return tokens.clamp_(max=scores.shape[1] - 1)  # NaN scores search past the end


def _decode(
    network: Network, sources: Sequence[Tokens], step: Step, batch_tokens: int | None, cap: LengthCap
) -> list[Candidate]:
    def run(batch: list[int]) -> list[Candidate]:
        prefixes = Prefixes(network, [sources[index] for index in batch], 1, cap)
        outputs, totals = _completed(prefixes, integers(batch, network.device), step)
        return list(map(Candidate, outputs.tolist(), totals.tolist()))

    sizes = [len(source) + 1 for source in sources]
    return run_in_batches(
        run, sizes, batch_tokens or default_batch_tokens(network.device), most=searches_that_fit(network, 1)
    )


def _completed(prefixes: Prefixes, numbers: Tensor, step: Step) -> tuple[Ragged, Tensor]:
    """The outputs and their scores."""
    outputs = torch.full((len(numbers), prefixes.largest_cap + 1), PAD, device=numbers.device)
    totals = torch.empty(len(numbers), 1, device=numbers.device)
    while len(sentences := prefixes.sentences):
        tokens, scores = step(prefixes, numbers[sentences])
        outputs[:, prefixes.length, None].index_copy_(0, sentences, tokens)
        totals.index_copy_(0, sentences, scores)
        # A NaN ends its sentence too, and is refused below.
        prefixes.extend(tokens, scores, unfinished=((tokens != EOS) & (scores > -math.inf))[:, 0])
    require_finite(totals)
    return Ragged.of_padded(outputs).compact(), totals[:, 0]
