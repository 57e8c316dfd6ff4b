"""The best tokens, found by groups: in torch, taking maxima is far cheaper than selection.

Of `groups` groups, number g has the tokens g, g + groups, and so on.
"""

import torch
from torch import Tensor

_GROUP_SIZE = 32  # about
_GROUP_STEP = 32  # torch takes maxima of this many columns at once, and of any others one by one


def group_count(vocabulary_size: int) -> int:
    return _GROUP_STEP * max(1, round(vocabulary_size / _GROUP_SIZE / _GROUP_STEP))


def group_winners(options: Tensor, groups: int, count: int) -> tuple[Tensor, Tensor]:
    """The best score and token of each of a row's `count` best groups. `options` is (rows, vocabulary)."""
    grouped = options.unflatten(1, (-1, groups))
    maxima = grouped.amax(dim=1)
    # Only argmax breaks a tie in a set order, and bf16 has many.
    best = maxima.argmax(dim=1, keepdim=True) if count == 1 else maxima.topk(count, sorted=False).indices
    scores, members = grouped.gather(2, best[:, None].expand(-1, grouped.shape[1], -1)).max(dim=1)
    return scores, members * groups + best


def best_totals(options: Tensor, so_far: Tensor, groups: int, count: int) -> tuple[Tensor, Tensor]:
    """The best of `options` (sentences, beams, vocabulary) plus `so_far`, and their places in the last two.

    They all lie in the `count` groups with the highest maxima, so only those are searched.
    """
    vocabulary = options.shape[2]
    members = torch.arange(0, vocabulary, groups, device=options.device)
    maxima = options.unflatten(2, (-1, groups)).amax(dim=2).add_(so_far[..., None]).flatten(1)
    best_groups = maxima.topk(min(count, maxima.shape[1]), dim=1, sorted=False).indices
    parents = best_groups // groups
    firsts = parents * vocabulary + best_groups % groups
    places = firsts[..., None] + members  # (sentences, groups, members)
    gains = options.flatten(1).gather(1, places.flatten(1)).view_as(places)
    totals = gains.add_(so_far.gather(1, parents)[..., None]).flatten(1)
    scores, best = totals.topk(min(count, totals.shape[1]), dim=1)
    return scores, places.flatten(1).gather(1, best)
