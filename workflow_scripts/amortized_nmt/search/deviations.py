"""A policy's greedy output, and what it would go on to write after one different token."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.errors import ExpectedError
from amortized_nmt.search.batching import default_batch_tokens, pad, run_in_batches
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.stepwise import NOT_FINITE
from amortized_nmt.tokens import EOS, PAD, Candidate, LengthCap, Tokens, length_cap


class Trunk(NamedTuple):
    """The policy's best tokens at each step of its greedy output. All are (steps, options), on the host."""

    options: Tensor  # best first; PAD where fewer are legal
    own: Tensor  # the policy's log-probabilities, -inf at PAD
    forward: Tensor  # the forward teacher's

    @property
    def output(self) -> Candidate:
        return Candidate(self.options[:-1, 0].tolist(), float(self.forward[:, 0].sum()))


Deviation = tuple[int, int]
"""A step of a trunk, and one of its options."""


def trunks(
    policy: Network, forward: Network, sources: Sequence[Tokens], options: int, cap: LengthCap = length_cap
) -> list[Trunk]:
    def run(batch: list[int]) -> list[Trunk]:
        own, teacher = (
            Prefixes(each, [sources[index] for index in batch], 1, cap) for each in (policy, forward)
        )
        steps = []
        while len(own.sentences):
            scores, _, tokens = own.best_extensions(options)
            _require_finite(scores)
            tokens = tokens.masked_fill(scores == -math.inf, PAD)
            teachers = teacher.next_token_scores(teacher.advance())[:, 0].gather(1, tokens)
            steps.append((own.sentences, tokens, scores, teachers))
            for prefixes in (own, teacher):
                prefixes.extend(tokens[:, :1], prefixes.scores, tokens[:, 0] != EOS)
        sentences, *columns = (torch.cat(part).cpu() for part in zip(*steps, strict=True))
        order, lengths = sentences.argsort(stable=True), sentences.bincount().tolist()
        return list(map(Trunk, *(column[order].split(lengths) for column in columns)))

    # A step holds the teacher's whole distribution for every sentence.
    sizes, budget = [len(source) + 1 for source in sources], default_batch_tokens(policy.device)
    return run_in_batches(run, sizes, budget, most=lambda _: forward.output_block_rows)


def completions(
    policy: Network,
    forward: Network,
    sources: Sequence[Tokens],
    found: Sequence[Trunk],
    deviations: Sequence[Sequence[Deviation]],
    cap: LengthCap = length_cap,
) -> list[list[Candidate]]:
    """For each deviation: the trunk up to its step, its token, then the policy's greedy choices.

    Scores are the forward teacher's. A branch leaves the trunk's row, so no prefix is decoded twice.
    """

    def run(batch: list[int]) -> list[list[Candidate]]:
        plan = [
            (row, step, int(found[index].options[step, option]))
            for row, index in enumerate(batch)
            for step, option in deviations[index]
        ]
        if not plan:
            return [[] for _ in batch]
        own, teacher = (
            Prefixes(each, [sources[index] for index in batch], 1, cap) for each in (policy, forward)
        )
        stems = pad([found[index].output.tokens for index in batch], policy.device)
        done = iter(_grow(own, teacher, stems, stems.new_tensor(plan)))
        return [[next(done) for _ in deviations[index]] for index in batch]

    sizes = [(len(source) + 1) * (len(own) + 1) for source, own in zip(sources, deviations, strict=True)]
    order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
    return run_in_batches(run, sizes, 2 * default_batch_tokens(policy.device), order)


def _grow(own: Prefixes, teacher: Prefixes, stems: Tensor, plan: Tensor) -> list[Candidate]:
    """`plan` has a row for each branch: its sentence, step and token. Trunks stay the first rows."""
    sentences, steps, first_tokens = plan.T
    last_forks = torch.zeros_like(own.sentences).scatter_reduce(0, sentences, steps, "amax")
    branches = sentences[:0]  # the row of `plan` behind each row after the trunks
    finished: dict[int, Candidate] = {}
    while len(own.sentences):
        step, trunk_rows = own.length, len(own.sentences) - len(branches)
        scores, _, best = own.best_extensions(1)
        _require_finite(scores)
        living, new = own.sentences[:trunk_rows], (steps == step).nonzero()[:, 0]
        going_on = (last_forks[living] > step).nonzero()[:, 0]
        old_rows = torch.arange(trunk_rows, len(best), device=best.device)
        rows = torch.cat([going_on, old_rows, torch.searchsorted(living, sentences[new])])
        stem_tokens = stems[living[going_on], min(step, stems.shape[1] - 1)]
        tokens = torch.cat([stem_tokens, best[trunk_rows:, 0], first_tokens[new]])
        branches, goes_on = torch.cat([branches, new]), tokens != EOS

        states = teacher.advance()[rows, 0]
        gains = teacher.network.scores_in_place(states, tokens, torch.ones_like(goes_on))
        totals = teacher.scores[rows, 0] + gains
        ended = (~goes_on).nonzero()[:, 0]
        outputs = map(Candidate, teacher.tokens_of(rows[ended], 0), totals[ended].tolist())
        finished.update(zip(branches[ended - len(going_on)].tolist(), outputs, strict=True))
        branches, tokens = branches[goes_on[len(going_on) :]], tokens[goes_on, None]
        own.keep(rows[goes_on])
        teacher.keep(rows[goes_on])
        if len(tokens):
            own.extend(tokens, own.scores, goes_on[goes_on])
            teacher.extend(tokens, totals[goes_on, None], goes_on[goes_on])
    return [finished[branch] for branch in range(len(plan))]


def _require_finite(scores: Tensor) -> None:
    if not scores[:, 0].isfinite().all():
        raise ExpectedError(NOT_FINITE)
