"""Reverse scoring that finds each list's winner at one γ, and spares the work on those that cannot win.

Each list's likeliest candidate is scored first. Another is dropped once its reward is sure to be lower
than the best so far, by two upper bounds on log p_r:

- a token's log-probability is at most 0, so the tokens that are not yet scored can only lower it;
- a softmax's denominator is at least that of a few tokens, plus that of the rest at their mean logit.
  The few are the wanted token and its rivals under the first candidate.

Only those that are left go through the whole output layer, the most promising first. In int8, those
that are nearly tied with the best are not dropped, since ties.py may choose one of them.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, starmap

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.search.batching import run_in_slices
from amortized_nmt.search.kernels import FEW, Keys
from amortized_nmt.search.lists import Lists
from amortized_nmt.search.memory import tokens_that_fit
from amortized_nmt.search.network import Network
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.scoring import (
    Pairs,
    run_on_pairs,
    shared_targets,
    shifted,
    token_scores,
    whole_sentence_budget,
)
from amortized_nmt.search.stepwise import require_finite
from amortized_nmt.search.sublayers import Sublayer
from amortized_nmt.search.ties import tie_width
from amortized_nmt.tokens import PAD, Candidate, Tokens

_STAGES = (0, 0.7, 1)  # shares of the source after which candidates are dropped. More stages spare no time
_LEAST_STAGED_LENGTH = 8  # a stage of one position sums in another order, which int8 magnifies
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
    found = pruned_scores(reverse, sources, Lists.of(lists, reverse.device), gamma, batch_tokens)
    scores, partial = (iter(each.tolist()) for each in found)
    return [[each._replace(reverse=next(scores), partial=next(partial)) for each in own] for own in lists]


@torch.inference_mode()
def pruned_scores(
    reverse: Network, sources: Sequence[Tokens], lists: Lists, gamma: float, batch_tokens: int | None
) -> tuple[Tensor, Tensor]:
    """Each candidate's reverse score, and whether that is only an upper bound."""
    (sentences, outputs, forward), (originals, rows) = lists, shared_targets(reverse, sources)
    scores = torch.zeros_like(forward, dtype=torch.float32)
    partial = torch.ones_like(forward, dtype=torch.bool)
    highest = forward.new_full(rows.shape, -math.inf).scatter_reduce_(0, sentences, forward, "amax")
    tied = (forward == highest[sentences]).nonzero()[:, 0]
    leaders = torch.full_like(rows, len(forward)).scatter_reduce_(0, sentences[tied], tied, "amin")
    scores[leaders], rivals = _with_rivals(
        reverse, Pairs(outputs.take(leaders), originals, rows), batch_tokens
    )
    partial[leaders] = False
    best = highest + gamma * scores[leaders].double()
    margins = torch.full_like(best, _MARGIN * (1 + gamma))
    if reverse.is_int8:
        margins += best.new_tensor([tie_width(source, gamma) for source in sources])

    # A sentence's candidates stay together, so that the best of them can rule out the others.
    rest = (partial & (forward >= (best - margins)[sentences])).nonzero()[:, 0]
    rest = rest[originals.lengths[sentences[rest]].argsort(descending=True, stable=True)]
    lengths = torch.stack([outputs.lengths[rest], originals.lengths[sentences[rest]]]).cpu()

    def score_rest(part: slice) -> None:
        # By length, which the encoder's blocks need.
        batch = rest[part][outputs.lengths[rest[part]].argsort(descending=True, stable=True)]
        own, (output_length, source_length) = sentences[batch], lengths[:, part].amax(dim=1).tolist()
        distinct, targets = rows[own].unique(return_inverse=True)
        wanted = originals.take(distinct).padded(source_length)
        few = rivals[_rival_places(originals, distinct, wanted).clamp_(max=len(rivals) - 1)].long()
        given = outputs.take(batch).padded(output_length)
        contest = _Contest(reverse, given, forward[batch].float(), own, wanted, targets, few)
        contest.settle(best.float(), gamma, margins.float())
        scores[batch], partial[batch] = contest.scores, ~contest.exact
        rewards = forward[batch] + gamma * contest.scores.double()
        best.scatter_reduce_(0, own, rewards.masked_fill_(~contest.exact, -math.inf), "amax")

    budget = min(_BATCH_FACTOR * whole_sentence_budget(reverse, batch_tokens), tokens_that_fit(reverse))
    run_in_slices(score_rest, lengths.amax(dim=0) + 1, int(budget))
    return require_finite(scores), partial


def _with_rivals(network: Network, pairs: Pairs, batch_tokens: int | None) -> tuple[Tensor, Tensor]:
    """Each pair's score, and a row for each position of each: the wanted token and then likely others."""
    totals = torch.empty(len(pairs.rows), device=network.device)
    shape = len(pairs.targets.tokens) + len(totals), min(FEW, network.vocabulary_size)
    rivals = torch.zeros(shape, dtype=torch.int32, device=network.device)

    def read(batch: Tensor, states: Tensor, targets: Tensor) -> None:
        real, terms = (targets != PAD).nonzero(as_tuple=True), totals.new_zeros(targets.shape)
        terms[real], few = network.scores_and_rivals(states[real], targets[real])
        totals[batch], rivals[_rival_places(pairs.targets, batch, targets)[real]] = (
            terms.sum(dim=1),
            few.int(),
        )

    run_on_pairs(read, network, pairs, batch_tokens)
    return require_finite(totals), rivals


def _rival_places(originals: Ragged, sentences: Tensor, padded: Tensor) -> Tensor:
    """The row of rivals for each of `padded`. Each earlier sentence has one more row, for its EOS."""
    starts = originals.starts[sentences] + sentences
    return starts[:, None] + torch.arange(padded.shape[1], device=padded.device)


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
        outputs: Tensor,
        forward: Tensor,
        sentences: Tensor,
        wanted: Tensor,
        rows: Tensor,
        few: Tensor,
    ) -> None:
        """Candidate i must give `wanted[rows[i]]`, whose tokens and their rivals are `few[rows[i]]`."""
        self.network, self.outputs, self.forward, self.sentences = network, outputs, forward, sentences
        self.wanted, self.rows, self.few = wanted, rows, few
        self.states = network.output.new_empty(len(rows), wanted.shape[1], network.width)
        self.scores, self.exact = torch.zeros_like(forward), torch.zeros_like(rows, dtype=torch.bool)

    def settle(self, best: Tensor, gamma: float, margins: Tensor) -> None:
        """`best` is each sentence's reward to beat, or to come within its margin of."""

        def rewards(among: Tensor) -> Tensor:
            return self.forward[among] + gamma * self.scores[among]

        def can_win(among: Tensor) -> Tensor:
            return rewards(among) >= (best - margins)[self.sentences[among]]

        alive = self._bound(can_win)
        highest = torch.full_like(best, -torch.inf).scatter_reduce_(
            0, self.sentences[alive], rewards(alive), "amax"
        )
        self._score(first := alive[rewards(alive) == highest[self.sentences[alive]]])
        best.scatter_reduce_(0, self.sentences[first], rewards(first), "amax")
        self._score(alive[can_win(alive) & ~self.exact[alive]])

    def _bound(self, can_win: Callable[[Tensor], Tensor]) -> Tensor:
        """Runs the decoder in stages, and gives those that last through them all."""
        network, length = self.network, self.wanted.shape[1]
        encoded = network.encode(self.outputs)
        earlier = _EarlierStages(network, len(self.wanted), len(self.rows), length)
        previous, positions = shifted(self.wanted), network.positions(length)
        alive = torch.arange(len(self.rows), device=network.device)
        shares = _STAGES if length >= _LEAST_STAGED_LENGTH else (0, 1)
        for stage in starmap(slice, pairwise(sorted({round(share * length) for share in shares}))):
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
            self.exact.index_fill_(0, among, True)


def _upper_bounds(network: Network, states: Tensor, rows: Tensor, few: Tensor) -> Tensor:
    """Of the log-probability of each position's first token in `few`, (targets, positions, n)."""
    if network.kernels:
        states = network.kernels.rounded_inputs(states, network.packed_output)
    if network.fused and network.kernels and network.vocabulary_size > FEW:
        return network.kernels.upper_bounds(states, rows, few, network.output_rows, network.output_sum)
    weights, others = functional.embedding(few, network.output_rows), network.vocabulary_size - few.shape[2]
    if others:
        mean = (network.output_sum - weights.sum(dim=2, keepdim=True, dtype=torch.float32)) / others
        weights = torch.cat([weights, mean.to(weights.dtype)], dim=2)
    # The candidates of one target meet its weights in one product.
    (ordered, order), slots = rows.sort(stable=True), torch.empty_like(rows)
    slots[order] = torch.arange(len(rows), device=rows.device) - torch.searchsorted(ordered, ordered)
    grid = states.new_zeros(*few.shape[:2], int(slots.max()) + 1, network.width)
    grid[rows, :, slots] = states
    logits = (grid @ weights.mT)[rows, :, slots].float()
    logits[..., few.shape[2] :] += math.log(others or 1)
    return logits.log_softmax(dim=2)[..., 0]
