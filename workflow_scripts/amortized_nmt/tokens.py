"""Token ids, shared by SentencePiece, fairseq's dictionary and the search."""

from collections.abc import Callable
from typing import NamedTuple

BOS, PAD, EOS, UNK = 0, 1, 2, 3
RESERVED_IDS = 4
MASK = UNK  # as in fairseq's masked model
DEFAULT_PASSES = 10

Tokens = list[int]
"""A sentence without its end-of-sentence token."""


LengthCap = Callable[[int], int]


def length_cap(source_length: int) -> int:
    """The most tokens before EOS. As in fairseq, the source's own EOS counts towards its length."""
    return 6 * (source_length + 1) // 5 + 20


def longest_source(positions: int) -> int:
    """Whose longest translation, with its two ends, fits in so many learned positions."""
    return max((length for length in range(positions) if length_cap(length) + 2 <= positions), default=0)


class Candidate(NamedTuple):
    """A translation and its rewards: sums of natural logs, end-of-sentence included."""

    tokens: Tokens
    forward: float
    reverse: float | None = None
    language: float | None = None
    partial: bool = (
        False  # `reverse` is only an upper bound, low enough to lose at the γ that it was pruned at
    )

    def reward(self, gamma: float, lm_weight: float = 0) -> float:
        if self.reverse is None or (lm_weight and self.language is None):
            raise ValueError("reranking needs a score from each model of the reward")
        return self.forward + gamma * self.reverse + lm_weight * (self.language or 0)


def best_candidate(candidates: list[Candidate], gamma: float | None, lm_weight: float = 0) -> Candidate:
    """The highest reward, or without a γ the beam's own first. Ties go to the earlier candidate."""
    return candidates[0] if gamma is None else max(candidates, key=lambda each: each.reward(gamma, lm_weight))
