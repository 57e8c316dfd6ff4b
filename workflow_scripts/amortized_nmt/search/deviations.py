"""A policy's greedy output, and what it would go on to write after one different token.

Everything is a padded tensor on the networks' device: a round of `rl` has millions of these outputs.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.search.stepwise import require_finite
from amortized_nmt.tokens import EOS, PAD


class Trunks(NamedTuple):
    """The policy's best tokens at each step of its greedy outputs. All are (sentences, steps, options)."""

    options: Tensor  # best first; PAD where fewer are legal, and after the end
    own: Tensor  # the policy's log-probabilities, -inf at PAD
    forward: Tensor  # the forward teacher's, -inf at PAD

    @property
    def outputs(self) -> Tensor:
        return self.options[..., 0]

    @property
    def scores(self) -> Tensor:
        """The forward teacher's, of the outputs."""
        return self.forward[..., 0].masked_fill(self.outputs == PAD, 0).sum(dim=1)


def trunks(policy: Network, forward: Network, sources: Tensor, caps: Tensor, options: int) -> Trunks:
    own, teacher = (Prefixes(each, sources, 1, caps) for each in (policy, forward))
    steps = []
    while len(own.sentences):
        scores, _, tokens = own.best_extensions(options)
        tokens = tokens.masked_fill(~scores.isfinite(), PAD)
        steps.append((own.sentences, tokens, scores, _scores_of(forward, teacher.advance()[:, 0], tokens)))
        kept = ((tokens[:, 0] != EOS) & (tokens[:, 0] != PAD)).nonzero()[:, 0]
        for prefixes in (own, teacher):
            _branch(prefixes, kept, tokens[kept, :1])
    shape = len(sources), len(steps), steps[0][1].shape[1]
    found = Trunks(sources.new_full(shape, PAD), *torch.full((2, *shape), -math.inf, device=sources.device))
    sentences, *columns = (torch.cat(part) for part in zip(*steps, strict=True))
    require_finite(torch.stack([columns[1][:, 0], columns[2][:, 0]]))
    numbers = torch.cat([torch.full_like(step[0], number) for number, step in enumerate(steps)])
    for table, column in zip(found, columns, strict=True):
        table[sentences, numbers] = column
    return found


def _scores_of(network: Network, states: Tensor, tokens: Tensor) -> Tensor:
    """Of several tokens a row. The first gives the softmax's denominator, and the rest need only logits."""
    first = network.scores_in_place(states, tokens[:, 0], torch.ones_like(tokens[:, 0], dtype=torch.bool))
    logits = (functional.embedding(tokens, network.output.T).float() * states[:, None]).sum(dim=2)
    return (logits - logits[:, :1] + first[:, None]).masked_fill_(tokens == PAD, -math.inf)


def completions(
    policy: Network, forward: Network, sources: Tensor, caps: Tensor, found: Trunks, deviations: Tensor
) -> tuple[Tensor, Tensor]:
    """For each deviation: the trunk up to its step, its token, then the policy's greedy choices.

    A row of `deviations` is a sentence, a step and an option. Gives padded outputs, and their forward scores.
    The trunk is decoded again up to its last fork, once for all of its branches.
    """
    (sentences, steps, options), count, device = deviations.T, len(sources), sources.device
    # Trunks come first, then branches. What each must write is filled in, and the rest is PAD.
    written = functional.pad(found.outputs, (0, int(caps.max()) + 1 - found.outputs.shape[1]), value=PAD)
    shared = written[sentences].masked_fill_(
        torch.arange(written.shape[1], device=device) > steps[:, None], PAD
    )
    shared.scatter_(1, steps[:, None], found.options[sentences, steps, options][:, None])
    written = torch.cat([written, shared])
    last_forks = sentences.new_zeros(count).scatter_reduce_(0, sentences, steps, "amax")
    last_steps = torch.cat([last_forks, torch.full_like(steps, written.shape[1])])
    forks = steps.argsort(stable=True).split(steps.bincount(minlength=written.shape[1]).tolist())

    own, teacher = (Prefixes(each, sources, 1, caps) for each in (policy, forward))
    totals, living = torch.zeros(len(written), device=device), torch.arange(count, device=device)
    row_of = torch.empty(len(written), dtype=torch.long, device=device)
    while len(living):
        step, old_rows = own.length, torch.arange(len(living), device=device)
        scores, _, best = own.best_extensions(1)
        row_of[living] = old_rows
        rows = torch.cat([old_rows, row_of[sentences[forks[step]]]])
        before = totals[living][rows]
        living = torch.cat([living, count + forks[step]])
        sound, tokens = scores[rows, 0].isfinite(), written[living, step]
        written[living, step] = tokens = torch.where(tokens == PAD, best[rows, 0], tokens).where(sound, EOS)
        gains = forward.scores_in_place(teacher.advance()[rows, 0], tokens, torch.ones_like(sound))
        totals[living] = (before + gains).where(sound, math.nan)
        kept = ((tokens != EOS) & (last_steps[living] > step)).nonzero()[:, 0]
        living = living[kept]
        for prefixes in (own, teacher):
            _branch(prefixes, rows[kept], tokens[kept, None])
    return written[count:, : step + 1], require_finite(totals)[count:]


def _branch(prefixes: Prefixes, rows: Tensor, tokens: Tensor) -> None:
    prefixes.keep(rows)
    if len(rows):
        prefixes.extend(tokens, prefixes.scores)
