"""How systems are scored, and those that come from outside."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count, FileName, Name, OrOff

LEARNED_METRICS = ("bleurt", "comet")

Tokenizer = Literal["13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"]


TOKENIZERS_BY_LONG_NAME: dict[str, Tokenizer] = {
    **dict.fromkeys(["zho", "chi", "cmn", "yue", "chinese"], "zh"),
    **dict.fromkeys(["jpn", "japanese"], "ja-mecab"),
    **dict.fromkeys(["kor", "korean"], "ko-mecab"),
}
"""sacrebleu's own choices, which it makes only for the codes zh, ja and ko."""


class Bleu(Section):
    tokenizer: Tokenizer | None = None
    source_tokenizer: Tokenizer | None = None
    lowercase: bool = False
    chrf_lowercase: bool = False
    # It is left out while off, so that the summary of an earlier study stays current.
    ter_normalised: bool = Field(default=False, exclude_if=lambda on: not on)


class BleuForLanguage(Section):
    """What one BLEU computation needs. It is derived from `Bleu`, not typed by users."""

    language: str
    tokenizer: Tokenizer | None = None
    lowercase: bool = False
    chrf_lowercase: bool = False
    ter_normalised: bool = False
    source_lacks_diacritics: bool = False  # as the models read it


class Evaluation(Section):
    bootstrap_samples: Annotated[Count, Field(ge=100, le=100_000)] = 1000
    speed_sentences: Count = 1000
    bucket_width: Count | None = None
    bleurt: OrOff[FileName] = None
    comet: OrOff[FileName] = None
    published: Literal["iwslt14_de_en", "wmt16_ro_en", "wmt14_de_en"] | None = None

    @property
    def learned_metrics(self) -> dict[str, str]:
        """The checkpoints of those that are on."""
        return {name: checkpoint for name in LEARNED_METRICS if (checkpoint := getattr(self, name))}


def _a_lone_file_is_of_the_test_set(value: Any) -> Any:
    return value if isinstance(value, dict) else {"test": value}


OutsideFiles = Annotated[dict[Name, FileName], BeforeValidator(_a_lone_file_is_of_the_test_set)]
"""An outside system's translations, by split."""
