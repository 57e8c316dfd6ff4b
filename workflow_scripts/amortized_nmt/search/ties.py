"""Candidates whose int8 rewards are too close to tell apart are compared again in fp32."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import scores_both_ways
from amortized_nmt.tokens import Candidate, Tokens

MOST_TIED = 3  # of a list, its leader included. A fourth hardly ever wins
_WIDTH = 0.025  # nats: twice the spread of int8's error in a difference of rewards, for one token


def tie_width(source: Tokens, gamma: float) -> float:
    """How far behind the leader a candidate may be. The errors of the tokens are nearly independent."""
    return _WIDTH * (1 + gamma) * math.sqrt(len(source) + 1)


def near_ties(source: Tokens, candidates: Sequence[Candidate], gamma: float) -> list[int]:
    """The places of the leader and of those close behind it. None, if it stands alone."""
    rewards = [each.reward(gamma) for each in candidates]
    least = max(rewards) - tie_width(source, gamma)
    close = sorted((place for place, own in enumerate(rewards) if own >= least), key=lambda at: -rewards[at])
    return close[:MOST_TIED] if len(close) > 1 else []


class TieBreakers(NamedTuple):
    """The two models in fp32."""

    forward: Network
    reverse: Network

    def applied_to(
        self,
        sources: Sequence[Tokens],
        lists: Sequence[Sequence[Candidate]],
        gamma: float,
        batch_tokens: int | None = None,
    ) -> list[list[Candidate]]:
        """The leader keeps its scores, and each one that is tied with it gets those plus fp32's differences.

        So the best reward never falls, and no candidate that was passed over or pruned can come out on top.
        """
        tied = [near_ties(source, own, gamma) for source, own in zip(sources, lists, strict=True)]
        given = [source for source, places in zip(sources, tied, strict=True) for _ in places]
        outputs = [own[place].tokens for own, places in zip(lists, tied, strict=True) for place in places]
        decided = list(map(list, lists))
        exact = iter(scores_both_ways(self.forward, self.reverse, given, outputs, batch_tokens))
        for own, places in zip(decided, tied, strict=True):
            if places:
                leader, (there, back) = own[places[0]], next(exact)
                assert leader.reverse is not None
                for place, (forward, reverse) in zip(places[1:], islice(exact, len(places) - 1), strict=True):
                    own[place] = own[place]._replace(
                        forward=leader.forward + (forward - there), reverse=leader.reverse + (reverse - back)
                    )
        return decided
