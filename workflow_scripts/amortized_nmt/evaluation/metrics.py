"""sacrebleu's metrics, set up from a study's settings."""

import re
from collections.abc import Callable
from functools import lru_cache

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.evaluation import TOKENIZERS_BY_LONG_NAME, BleuForLanguage
from amortized_nmt.settings.values import without_variant

REWARD_PARTS = ["forward_reward", "reverse_reward", "lm_reward"]
# Too long for a word, in Thai, Lao, Tibetan, Burmese, Khmer, or kana and Han with their punctuation.
_UNSPACED_PHRASE = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff00-\uff9f]{8,}")


def bleu_metric(
    settings: BleuForLanguage, references: list[str] | None = None, sentences: bool = False
) -> BLEU:
    """With `references`, they are tokenised once, and `corpus_score` takes None in their place."""
    try:
        metric = BLEU(
            trg_lang=without_variant(settings.language),
            tokenize=settings.tokenizer,
            lowercase=settings.lowercase,
            effective_order=sentences,  # a short sentence has no 4-gram
            force=True,  # the corpus stage has already warned of tokenised text
            references=None if references is None else [references],
        )
    except RuntimeError as error:
        raise UserError(
            f"BLEU's tokeniser for {settings.language} is missing: {' '.join(str(error).split())} "
            "Or choose another with bleu.tokenizer, or bleu.source_tokenizer for the source language"
        ) from None
    if not settings.tokenizer and metric.tokenizer_signature == "13a" and _lacks_spaces(references or []):
        log.warning(
            f"warning: the references in {settings.language} have no spaces between words, so BLEU takes "
            "whole phrases for words. Set bleu.tokenizer (for the source language, bleu.source_tokenizer) "
            "to zh for Chinese, ja-mecab for Japanese, or else char"
        )
    return metric


def _lacks_spaces(lines: list[str]) -> bool:
    text = "\n".join(lines[:200])
    return 2 * sum(map(len, _UNSPACED_PHRASE.findall(text))) > len(text)


def chrf_metric(settings: BleuForLanguage, references: list[str] | None = None, word_order: int = 0) -> CHRF:
    """With a `word_order` of 2 it is chrF++."""
    return CHRF(
        word_order=word_order,
        lowercase=settings.chrf_lowercase,
        references=[references] if references else None,
    )


def text_metrics(settings: BleuForLanguage, references: list[str] | None = None) -> dict[str, Metric]:
    """TER is sacrebleu's default, which ignores case. Where words have no spaces, a Han character is one."""
    name = without_variant(settings.language)
    unspaced = bool({TOKENIZERS_BY_LONG_NAME.get(name, name), settings.tokenizer} & {"zh", "ja", "ja-mecab"})
    return {
        "bleu": bleu_metric(settings, references),
        "chrf": chrf_metric(settings, references),
        "ter": TER(
            normalized=unspaced or settings.ter_normalised,
            asian_support=unspaced,
            references=[references] if references else None,
        ),
    }


SentenceMetric = Callable[[str, str], float]
"""(hypothesis, reference) -> a score from 0 to 1."""


def _sentence_bleu(settings: BleuForLanguage) -> SentenceMetric:
    """With sacrebleu's exponential smoothing."""
    metric = bleu_metric(settings, sentences=True)
    return lambda hypothesis, reference: metric.sentence_score(hypothesis, [reference]).score / 100


def _sentence_gleu(settings: BleuForLanguage) -> SentenceMetric:
    """NLTK's, on the words that BLEU sees."""
    from nltk.translate.gleu_score import sentence_gleu  # here, because it is slow to import

    tokenise = bleu_metric(settings).tokenizer

    def words(text: str) -> list[str]:
        return tokenise(text.lower() if settings.lowercase else text).split()

    return lambda hypothesis, reference: sentence_gleu([words(reference)], words(hypothesis))


def _sentence_chrf(settings: BleuForLanguage) -> SentenceMetric:
    # A sentence's hypotheses come together, so its reference's n-grams are counted once.
    against = lru_cache(1)(lambda reference: chrf_metric(settings, [reference], word_order=2))
    return lambda hypothesis, reference: against(reference).corpus_score([hypothesis], None).score / 100


SENTENCE_METRICS = {"bleu": _sentence_bleu, "gleu": _sentence_gleu, "chrf++": _sentence_chrf}
