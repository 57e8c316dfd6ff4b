"""The models behind the reward, where they are not the two that a study trains by default."""

from typing import Annotated, Any

from pydantic import Field

from amortized_nmt.errors import UserError
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.section import Section
from amortized_nmt.settings.training import FineTuning, Training
from amortized_nmt.settings.values import Count, FileName, Number, OneOrMore, Positive, Share, typed_path
from amortized_nmt.stored.model_folder import read_description


class GivenTeachers(Section):
    forward: FileName
    reverse: FileName


class Teacher(Section):
    model: Architecture = Architecture()
    training: Training = Training()


class PolishTraining(FineTuning):
    learning_rate: Positive = 2e-3
    warmup_updates: Count = 50
    max_updates: Count = 1800
    patience: Count = 100
    batch_tokens: Count = 3000
    dropout: Share = 0.1
    weight_decay: Number = 0.05


class Polish(Section):
    consistency: Annotated[Number, Field(le=100)] = 4
    split_share: Share = 0.05
    training: PolishTraining = PolishTraining()


class LanguageModel(Section):
    folder: FileName | None = None
    model: Architecture = Architecture()
    training: Training = Training()
    weight: OneOrMore[Annotated[Number, Field(le=2)]] = [0, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2]


def with_teachers_architecture(values: dict[str, Any], place: str) -> dict[str, Any]:
    """Students have the forward teacher's architecture and vocabulary, so a given teacher decides both."""
    given = values.get("teachers")
    if not isinstance(given, dict) or not isinstance(given.get("forward"), str):
        return values  # the schema reports what is wrong with it
    for block in ("model", "subwords", "reverse"):
        if values.get(block):
            raise UserError(
                f"{place}: teachers: they bring their own architecture and vocabulary, so remove `{block}`. "
                "For a student of another size, set kd.model"
            )
    try:
        return values | {"model": read_description(typed_path(given["forward"])).architecture}
    except UserError as error:
        raise UserError(f"{place}: teachers.forward: {error}") from None
