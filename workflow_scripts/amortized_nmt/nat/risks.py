"""What a hypothesis costs. Lower is better."""

from collections.abc import Callable, Sequence
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.evaluation.metrics import SENTENCE_METRICS
from amortized_nmt.evaluation.rewards import with_all_rewards
from amortized_nmt.language_term import language_term
from amortized_nmt.model_text import ModelText
from amortized_nmt.models import Model
from amortized_nmt.settings.evaluation import BleuForLanguage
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


def noisy_channel_risk(
    teachers: Sequence[Path], gamma: float, student: Path, device: str, lm_weight: float = 0
) -> Risk:
    """−R, on token ids as every reward is."""
    forward = Model(teachers[0], device)
    reverse = forward.open_reverse(teachers[1])
    forward.require_same_vocabulary(ModelText(student))
    language = language_term(teachers, forward, lm_weight)

    def risk(sources: Sequence[Tokens], hypotheses: Sequence[Tokens], _: Sequence[Tokens]) -> list[float]:
        scored = with_all_rewards(forward, reverse, language, sources, hypotheses)
        return [-each.reward(gamma, lm_weight) for each in scored]

    return risk
