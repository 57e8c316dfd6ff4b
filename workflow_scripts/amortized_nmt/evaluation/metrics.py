"""sacrebleu's metrics, set up from a study's settings."""

from sacrebleu.metrics import BLEU, CHRF

from amortized_nmt.errors import UserError
from amortized_nmt.settings.schema import BleuForLanguage

REWARD_PARTS = ["forward_reward", "reverse_reward"]


def bleu_metric(settings: BleuForLanguage, references: list[str] | None = None) -> BLEU:
    """With `references`, they are tokenised once, and `corpus_score` takes None in their place."""
    try:
        return BLEU(
            trg_lang=settings.language.replace("_", "-").split("-")[0].lower(),
            tokenize=settings.tokenizer,
            lowercase=settings.lowercase,
            force=True,  # the corpus stage has already warned of tokenised text
            references=None if references is None else [references],
        )
    except RuntimeError as error:
        raise UserError(
            f"BLEU's tokeniser for {settings.language} is missing: {' '.join(str(error).split())} "
            "Or choose another with bleu.tokenizer, or bleu.source_tokenizer for the source language"
        ) from None


def chrf_metric(references: list[str]) -> CHRF:
    """sacrebleu's default chrF, which is always cased."""
    return CHRF(references=[references])
