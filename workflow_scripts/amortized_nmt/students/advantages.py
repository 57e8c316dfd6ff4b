"""What each of the policy's best next tokens is worth, beside the one that it chose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.search.deviations import Deviation, Trunk, completions, trunks
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import forced_scores
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.tokens import PAD, Candidate, LengthCap, Tokens, length_cap


class Advantages(NamedTuple):
    """Along one greedy output, which is the first column of `options`."""

    source: Tokens
    options: Tensor  # (steps, options)
    gains: Tensor  # (steps, options), in nats; 0 in the first column and at PAD


@dataclass(frozen=True)
class Reward:
    forward: Network
    reverse: Network
    gamma: float
    language: LanguageTerm | None = None

    def of(self, sources: Sequence[Tokens], lists: Sequence[Sequence[Candidate]]) -> list[Tensor]:
        """R of each source's candidates, which have their forward scores."""
        outputs = [each.tokens for candidates in lists for each in candidates]
        wanted = [source for source, candidates in zip(sources, lists, strict=True) for _ in candidates]
        rewards = torch.tensor([each.forward for candidates in lists for each in candidates])
        rewards += self.gamma * torch.tensor(forced_scores(self.reverse, outputs, wanted))
        if self.language:
            rewards += self.language.weight * torch.tensor(self.language.scores(outputs))
        return list(rewards.split(list(map(len, lists))))


def closest_calls(trunk: Trunk, settings: DirectReward) -> list[Deviation]:
    """The options that the policy or the teacher puts nearest to the chosen token.

    Without the teacher's say, one that training had pushed away would get its estimate back, and return.
    """
    nearness = torch.maximum(trunk.own - trunk.own[:, :1], trunk.forward - trunk.forward[:, :1])
    nearness[:, 0] = -math.inf
    values, places = nearness.flatten().topk(min(settings.deviations, nearness.numel()))
    return [divmod(place, nearness.shape[1]) for place in places[values > -settings.margin].tolist()]


def advantages(
    policy: Network,
    reward: Reward,
    sources: Sequence[Tokens],
    settings: DirectReward,
    cap: LengthCap = length_cap,
) -> list[Advantages]:
    """A close call gains what its completed output does. Any other option gains its own step's reward."""
    found = trunks(policy, reward.forward, sources, settings.options, cap)
    tried = [closest_calls(trunk, settings) for trunk in found]
    branches = completions(policy, reward.forward, sources, found, tried, cap)
    rewards = reward.of(sources, [[trunk.output, *own] for trunk, own in zip(found, branches, strict=True)])
    results = []
    for source, trunk, deviations, own in zip(sources, found, tried, rewards, strict=True):
        gains = (trunk.forward - trunk.forward[:, :1]).masked_fill(trunk.options == PAD, 0)
        if deviations:
            places = tuple(torch.tensor(deviations).T)
            gains[places] += (own[1:] - own[0] - gains[places]).clamp(-settings.clip, settings.clip)
        results.append(Advantages(source, trunk.options.int(), gains))
    return results
