"""How text is split into the tokens that models read."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from amortized_nmt.settings.section import Section
from amortized_nmt.settings.values import Count, Name, Number


class Moses(Section):
    lowercase: bool = False
    normalise_punctuation: bool = False
    split_hyphens: bool = False
    escape: bool = True
    strip_diacritics: list[Name] = []  # languages


class Subwords(Section):
    size: Annotated[Count, Field(ge=270, le=1_000_000)] = 10_000
    algorithm: Literal["bpe", "unigram", "subword_nmt"] = "bpe"
    character_coverage: Annotated[Number, Field(ge=0.98, le=1)] = 0.9999
    sample_sentences: Count = 2_000_000
    joint_dictionary: bool = True
    moses: Moses | None = None

    @field_validator("moses", mode="before")
    @classmethod
    def _as_a_switch(cls, value: object) -> object:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _sentencepiece_stands_alone(self) -> Self:
        if self.algorithm != "subword_nmt" and (self.moses or not self.joint_dictionary):
            raise ValueError("moses and separate dictionaries need `algorithm: subword_nmt`")
        return self
