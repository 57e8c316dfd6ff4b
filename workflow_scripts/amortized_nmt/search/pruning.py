"""Reverse scoring that finds each list's winner at one γ, and spares the work on those that cannot win.

Each list's likeliest candidate is scored first. Another is dropped once its reward is sure to be lower
than the best so far, by two upper bounds on log p_r:

- a token's log-probability is at most 0, so the tokens that are not yet scored can only lower it;
- a softmax's denominator is at least that of a few tokens, plus that of the rest at their mean logit.
  The few are the wanted token and its rivals under the first candidate.

Only those that are left go through the whole output layer, the most promising first.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, starmap

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import pad, run_in_batches, unpad
from amortized_nmt.search.kernels import FEW, Keys
from amortized_nmt.search.memory import tokens_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import (
    forced_states,
    run_on_pairs,
    shared_targets,
    shifted,
    token_scores,
    whole_sentence_budget,
)
from amortized_nmt.search.stepwise import NOT_FINITE
from amortized_nmt.search.sublayers import Sublayer
from amortized_nmt.tokens import PAD, Candidate, Tokens

_STAGES = (0, 0.5, 0.75, 1)  # shares of the source after which candidates are dropped
_BATCH_FACTOR = 2  # a stage has a part of each sentence
_MARGIN = 1e-3  # nats of reward, times 1 + γ: more than fp32's rounding, so that it decides nothing


def pruned_lists(
    reverse: Network,
    sources: Sequence[Tokens],
    lists: Sequence[Sequence[Candidate]],
    gamma: float,
    batch_tokens: int | None = None,
) -> list[list[Candidate]]:
    """Every candidate stays. One that was dropped is `partial`, and its reverse score is an upper bound."""
    scored = [[each._replace(reverse=0.0, partial=True) for each in candidates] for candidates in lists]
    leaders = [max(range(len(own)), key=lambda place: own[place].forward) for own in lists]
    outputs = [own[place].tokens for own, place in zip(lists, leaders, strict=True)]
    best, rivals = [], {}

    def score_leaders(batch: list[int]) -> list[tuple[float, Tensor]]:
        return _with_rivals(reverse, *([side[index] for index in batch] for side in (outputs, sources)))

    found = run_on_pairs(score_leaders, reverse, outputs, sources, batch_tokens)
    for source, own, place, (score, own_rivals) in zip(sources, scored, leaders, found, strict=True):
        own[place] = own[place]._replace(reverse=score, partial=False)
        best.append(own[place].reward(gamma))
        rivals[tuple(source)] = own_rivals
    margin = _MARGIN * (1 + gamma)
    rest = [
        (sentence, place)
        for sentence, own in enumerate(scored)
        for place, each in enumerate(own)
        if each.partial and each.forward >= best[sentence] - margin
    ]

    def score_rest(batch: list[int]) -> list[None]:
        # By length, which the encoder's blocks need.
        pairs = sorted(
            (rest[index] for index in batch), key=lambda pair: -len(scored[pair[0]][pair[1]].tokens)
        )
        candidates = [scored[sentence][place] for sentence, place in pairs]
        contest = _Contest(reverse, candidates, [sentence for sentence, _ in pairs], sources, rivals)
        results = contest.settle(torch.tensor(best, device=reverse.device), gamma, margin)
        for (sentence, place), each, (score, partial) in zip(pairs, candidates, results, strict=True):
            each = scored[sentence][place] = each._replace(reverse=score, partial=partial)
            best[sentence] = best[sentence] if partial else max(best[sentence], each.reward(gamma))
        return [None] * len(batch)

    # A sentence's candidates stay together, so that the best of them can rule out the others.
    order = sorted(range(len(rest)), key=lambda index: -len(sources[rest[index][0]]))
    sizes = [max(len(sources[sentence]), len(scored[sentence][place].tokens)) + 1 for sentence, place in rest]
    budget = min(_BATCH_FACTOR * whole_sentence_budget(reverse, batch_tokens), tokens_that_fit(reverse))
    run_in_batches(score_rest, sizes, int(budget), order)
    return scored


def _with_rivals(network: Network, outputs: list[Tokens], wanted: list[Tokens]) -> list[tuple[float, Tensor]]:
    """Each pair's score, and at each position the wanted token and then likely others."""
    states, targets = forced_states(network, outputs, wanted)
    real, scores, rivals = targets != PAD, [], []
    blocks = (each.split(network.output_block_rows) for each in (states[real], targets[real][:, None]))
    for block, tokens in zip(*blocks, strict=True):
        options = network.log_probabilities(block)
        scores.append(options.gather(1, tokens))
        # The best token of each of the best groups: maxima are far cheaper than selection.
        grouped = options.scatter_(1, tokens, -torch.inf).unflatten(1, (-1, network.groups))
        groups = grouped.amax(dim=1).topk(min(FEW, network.vocabulary_size) - 1, dim=1, sorted=False).indices
        members = grouped.gather(2, groups[:, None].expand(-1, grouped.shape[1], -1)).max(dim=1).indices
        rivals.append(torch.cat([tokens, members * network.groups + groups], dim=1))
    totals = (
        torch.zeros(real.shape, device=network.device).masked_scatter_(real, torch.cat(scores)).sum(dim=1)
    )
    if not totals.isfinite().all():
        raise ExpectedError(NOT_FINITE)
    return list(
        zip(totals.tolist(), torch.cat(rivals).split([len(each) + 1 for each in wanted]), strict=True)
    )


class _EarlierStages:
    """The decoder's self-attention, over the positions of this stage and those before it."""

    def __init__(self, network: Network, targets: int, candidates: int, length: int) -> None:
        self.network, self.done = network, 0
        # The first layer is by distinct target, and the others by candidate.
        counts = [targets, *[candidates] * (len(network.decoder_layers) - 1)]
        self.layers = [network.output.new_empty(count, length, 2 * network.width) for count in counts]
        self.rows = [torch.arange(count, device=network.device) for count in (targets, candidates)]

    def attend(self, layer: int, attention: Sublayer, states: Tensor) -> Tensor:
        stored, rows, seen = self.layers[layer], self.rows[layer > 0], self.done + states.shape[1]
        if self.network.fused:
            spans = torch.stack([rows * stored.shape[1], torch.full_like(rows, seen)], dim=1)
            return self.network.run_fused(
                states, attention, Keys(seen, spans=spans, stored=stored, causal=True)
            )
        queries, stored[rows, self.done : seen] = attention.queries_and_keys(states)
        return attention.finish(self.network.attend_to_earlier(queries, stored[rows, :seen]), states)

    def go_on(self, done: int, candidates: Tensor) -> None:
        self.done, self.rows[1] = done, candidates


class _Contest:
    """A batch of candidates. Their `scores` are upper bounds, until they are marked `exact`."""

    def __init__(
        self,
        network: Network,
        candidates: list[Candidate],
        sentences: list[int],
        sources: Sequence[Tokens],
        rivals: Mapping[tuple[int, ...], Tensor],
    ) -> None:
        self.network, device = network, network.device
        self.outputs = pad([each.tokens for each in candidates], device)
        self.forward = torch.tensor([each.forward for each in candidates], device=device)
        self.sentences = torch.tensor(sentences, device=device)
        self.wanted, self.rows = shared_targets(network, [sources[sentence] for sentence in sentences])
        self.few = pad_sequence([rivals[tuple(each)] for each in unpad(self.wanted)], batch_first=True)
        self.states = network.output.new_empty(len(candidates), self.wanted.shape[1], network.width)
        self.scores, self.exact = (
            torch.zeros_like(self.forward),
            torch.zeros_like(self.rows, dtype=torch.bool),
        )

    def settle(self, best: Tensor, gamma: float, margin: float) -> list[tuple[float, bool]]:
        """Each one's score, and whether it is only a bound. `best` is each sentence's reward to beat."""

        def rewards(among: Tensor) -> Tensor:
            return self.forward[among] + gamma * self.scores[among]

        def can_win(among: Tensor) -> Tensor:
            return rewards(among) >= best[self.sentences[among]] - margin

        alive = self._bound(can_win)
        highest = torch.full_like(best, -torch.inf).scatter_reduce_(
            0, self.sentences[alive], rewards(alive), "amax"
        )
        self._score(first := alive[rewards(alive) == highest[self.sentences[alive]]])
        best.scatter_reduce_(0, self.sentences[first], rewards(first), "amax")
        self._score(alive[can_win(alive) & ~self.exact[alive]])
        if not self.scores.isfinite().all():
            raise ExpectedError(NOT_FINITE)
        return list(zip(self.scores.tolist(), (~self.exact).tolist(), strict=True))

    def _bound(self, can_win: Callable[[Tensor], Tensor]) -> Tensor:
        """Runs the decoder in stages, and gives those that last through them all."""
        network, length = self.network, self.wanted.shape[1]
        encoded = network.encode(self.outputs)
        earlier = _EarlierStages(network, len(self.wanted), len(self.rows), length)
        previous, positions = shifted(self.wanted), network.positions(length)
        alive = torch.arange(len(self.rows), device=network.device)
        for stage in starmap(slice, pairwise(sorted({round(share * length) for share in _STAGES}))):
            rows = self.rows[alive]
            states = network.decode(previous[:, stage], positions[stage], encoded, earlier.attend, rows)
            terms = _upper_bounds(network, states, rows, self.few[:, stage])
            self.states[alive, stage] = states
            self.scores[alive] += terms.masked_fill_(self.wanted[rows, stage] == PAD, 0).sum(dim=1)
            kept = can_win(alive).nonzero()[:, 0]
            if not len(alive := alive[kept]):
                break
            encoded = network.select(encoded, kept)
            earlier.go_on(stage.stop, alive)
        return alive

    def _score(self, among: Tensor) -> None:
        if len(among):
            self.scores[among] = token_scores(
                self.network, self.states[among], self.wanted[self.rows[among]]
            ).sum(dim=1)
            self.exact[among] = True


def _upper_bounds(network: Network, states: Tensor, rows: Tensor, few: Tensor) -> Tensor:
    """Of the log-probability of each position's first token in `few`, (targets, positions, n)."""
    if network.fused and network.kernels and network.vocabulary_size > FEW:
        output = network.output.T[: network.vocabulary_size]
        return network.kernels.upper_bounds(states, rows, few, output, network.output_sum)
    weights, others = functional.embedding(few, network.output.T), network.vocabulary_size - few.shape[2]
    if others:
        mean = (network.output_sum - weights.sum(dim=2, keepdim=True, dtype=torch.float32)) / others
        weights = torch.cat([weights, mean.to(weights.dtype)], dim=2)
    # The candidates of one target meet its weights in one product.
    slots = functional.one_hot(rows).cumsum(dim=0).gather(1, rows[:, None])[:, 0] - 1
    grid = states.new_zeros(*few.shape[:2], int(slots.max()) + 1, network.width)
    grid[rows, :, slots] = states
    logits = (grid @ weights.mT)[rows, :, slots].float()
    logits[..., few.shape[2] :] += math.log(others or 1)
    return logits.log_softmax(dim=2)[..., 0]
