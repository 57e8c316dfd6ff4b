"""What the filter of words needs. It is derived from a study, not typed by users."""

from typing import Self

from amortized_nmt.settings.schema import Study
from amortized_nmt.settings.section import Section
from amortized_nmt.settings.subwords import Moses


class WordLimits(Section):
    languages: list[str]
    max_words: int | None = None
    max_word_ratio: float | None = None
    moses: Moses | None = None  # whose tokens are the words; without it, white space separates them

    @classmethod
    def of(cls, study: Study) -> Self:
        return cls(
            languages=[study.corpus.source, study.corpus.target],
            max_words=study.cleaning.max_words,
            max_word_ratio=study.cleaning.max_word_ratio,
            moses=study.subwords.moses,
        )
