"""What each of the policy's best next tokens is worth, beside the one that it chose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.search.batching import default_batch_tokens, run_in_slices, unpad
from amortized_nmt.search.deviations import Trunks, completions, trunks
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import caps_of
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.scoring import padded_scores
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.tokens import PAD, LengthCap, length_cap

_SHARE_OF_GPU = 1 / 12  # of its memory, for the keys and values of a batch's branches


class Advantages(NamedTuple):
    """Along greedy outputs, which lie end to end in the first column of `options`. All is on the host."""

    source_tokens: Tensor  # end to end too, without EOS
    source_lengths: Tensor
    lengths: Tensor  # of the outputs, with EOS
    options: Tensor  # (steps, options)
    gains: Tensor  # (steps, options), in nats; 0 in the first column and at PAD
    weights: Tensor  # (steps,), in the loss

    @classmethod
    def joined(cls, parts: Sequence["Advantages"]) -> "Advantages":
        return parts[0] if len(parts) == 1 else cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, rows: Tensor) -> "Advantages":
        """These sentences, in this order."""
        sources = Ragged.of_runs(self.source_tokens, self.source_lengths).take(rows)
        steps = Ragged.of_runs(torch.arange(len(self.gains)), self.lengths).take(rows).end_to_end()
        tables = self.options[steps], self.gains[steps], self.weights[steps]
        return Advantages(sources.end_to_end().int(), sources.lengths, self.lengths[rows], *tables)


@dataclass(frozen=True)
class Reward:
    forward: Network
    reverse: Network
    gamma: float
    language: LanguageTerm | None = None

    def beyond_forward(self, sources: Tensor, outputs: Tensor, rows: Tensor) -> Tensor:
        """R less its forward term, of `outputs[i]` for `sources[rows[i]]`. Both are padded."""
        rewards = self.gamma * padded_scores(self.reverse, outputs, sources, rows)
        if self.language:
            rewards += self.language.weight * rewards.new_tensor(self.language.scores(unpad(outputs)))
        return rewards


def closest_calls(found: Trunks, settings: DirectReward) -> Tensor:
    """The options that the policy or the teacher puts nearest to the chosen token: (sentence, step, option).

    Without the teacher's say, one that training had pushed away would get its estimate back, and return.
    """
    nearness = torch.maximum(found.own - found.own[..., :1], found.forward - found.forward[..., :1])
    nearness.masked_fill_(found.options == PAD, -math.inf)[..., 0] = -math.inf
    values, places = nearness.flatten(1).topk(min(settings.deviations, nearness[0].numel()), dim=1)
    sentences, ranks = (values > -settings.margin).nonzero(as_tuple=True)
    places, options = places[sentences, ranks], nearness.shape[2]
    return torch.stack([sentences, places // options, places % options], dim=1)


def advantages(
    policy: Network, reward: Reward, sources: Ragged, settings: DirectReward, cap: LengthCap = length_cap
) -> Advantages:
    """In the order of `sources`, which are on the host. That is quickest if they are sorted by length."""
    caps, rows, parts = caps_of(sources.lengths, cap), torch.arange(len(sources.lengths)), []

    def run(batch: slice) -> None:
        own = sources.take(rows[batch])
        tables = _tables(policy, reward, own.padded().to(policy.device), caps[batch], settings)
        parts.append(Advantages(own.end_to_end().int(), own.lengths, *(each.cpu() for each in tables)))

    run_in_slices(run, (sources.lengths + 1) * (settings.deviations + 1), _batch_tokens(policy))
    return Advantages.joined(parts)


@torch.inference_mode()
def _batch_tokens(policy: Network) -> int:
    """A GPU needs batches far larger than a search's, since a few long outputs keep a whole batch going."""
    if policy.device.type == "cpu":
        return 6 * default_batch_tokens(policy.device)
    token_bytes = 2 * policy.width * len(policy.decoder_layers) * policy.dtype.itemsize
    token_bytes *= 1 if policy.gpu else 8  # without the kernels, each branch has copies of its keys
    return int(_SHARE_OF_GPU * torch.cuda.get_device_properties(policy.device).total_memory / token_bytes)


def _tables(
    policy: Network, reward: Reward, sources: Tensor, caps: Tensor, settings: DirectReward
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A close call gains what its completed output does. Any other option gains its own step's reward."""
    found = trunks(policy, reward.forward, sources, caps, settings.options)
    gains = (found.forward - found.forward[..., :1]).masked_fill_(found.options == PAD, 0)
    weights = torch.full_like(gains[..., 0], settings.untried_weight)
    real = found.outputs != PAD
    lengths = real.sum(dim=1)
    if len(tried := closest_calls(found, settings)):
        branches, scores = completions(policy, reward.forward, sources, caps, found, tried)
        rows, places = torch.arange(len(sources), device=sources.device), tuple(tried.T)
        greedy = found.scores + reward.beyond_forward(sources, found.outputs, rows)
        whole = scores + reward.beyond_forward(sources, branches, places[0]) - greedy[places[0]]
        whole += settings.length_bonus * ((branches != PAD).sum(dim=1) - lengths[places[0]])
        gains[places] += (whole - gains[places]).clamp(-settings.clip, settings.clip)
        weights[places[:2]] = 1
    return lengths, found.options[real].int(), gains[real], weights[real]
