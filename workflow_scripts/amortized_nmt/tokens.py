"""Token ids, shared by SentencePiece, fairseq's dictionary and the search."""

from typing import NamedTuple

BOS, PAD, EOS, UNK = 0, 1, 2, 3
RESERVED_IDS = 4

Tokens = list[int]
"""A sentence without its end-of-sentence token."""


class Candidate(NamedTuple):
    """A translation and its rewards: sums of natural logs, end-of-sentence included."""

    tokens: Tokens
    forward: float
    reverse: float | None = None


def best_candidate(candidates: list[Candidate], gamma: float) -> Candidate:
    """The highest `forward + gamma * reverse`. Ties go to the earlier candidate."""

    def reward(candidate: Candidate) -> float:
        if candidate.reverse is None:
            raise ValueError("reranking needs reverse scores")
        return candidate.forward + gamma * candidate.reverse

    return max(candidates, key=reward)
