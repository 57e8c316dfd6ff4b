"""What a hypothesis costs. Lower is better."""

from collections.abc import Callable, Sequence
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.evaluation.metrics import SENTENCE_METRICS
from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.models import Model
from amortized_nmt.settings.schema import BleuForLanguage
from amortized_nmt.tokens import Tokens

Risk = Callable[[Sequence[Tokens], Sequence[Tokens], Sequence[Tokens]], list[float]]
"""(sources, hypotheses, references), all aligned -> a risk for each."""


def constant_risk(sources: Sequence[Tokens], *_: Sequence[Tokens]) -> list[float]:
    return [1.0] * len(sources)


def metric_risk(name: str, vocabulary: Vocabulary, bleu: BleuForLanguage) -> Risk:
    """1 − the sentence's score, on detokenised text."""
    score = SENTENCE_METRICS[name](bleu)

    def risk(_: Sequence[Tokens], hypotheses: Sequence[Tokens], references: Sequence[Tokens]) -> list[float]:
        pairs = list(zip(*(map(vocabulary.decode, side) for side in (hypotheses, references)), strict=True))
        scores = {pair: score(*pair) for pair in dict.fromkeys(pairs)}
        return [1 - scores[pair] for pair in pairs]

    return risk


def noisy_channel_risk(teachers: Sequence[Path], gamma: float, student: Path, device: str) -> Risk:
    """−R, on token ids as every reward is."""
    forward = Model(teachers[0], device)
    reverse = forward.open_reverse(teachers[1])
    forward.require_same_vocabulary(Model(student, "cpu", any_kind=True))

    def risk(sources: Sequence[Tokens], hypotheses: Sequence[Tokens], _: Sequence[Tokens]) -> list[float]:
        return [-there - gamma * back for there, back in both_rewards(forward, reverse, sources, hypotheses)]

    return risk
