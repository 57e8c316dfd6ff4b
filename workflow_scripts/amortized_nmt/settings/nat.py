"""The non-autoregressive model, and its variants tuned by minimum risk training."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.section import Section, merged
from amortized_nmt.settings.training import FineTuning, Training
from amortized_nmt.settings.values import (
    MAX_LENGTH_BEAM,
    Count,
    Name,
    Number,
    OneOrMore,
    Passes,
    Positive,
    Probability,
    Share,
)
from amortized_nmt.systems import system_named
from amortized_nmt.tokens import DEFAULT_PASSES

MAX_LIKELIEST_LENGTHS = 20  # the length cap leaves every source at least this many

TrainingData = Literal["references", "beam", "bsr"]


def _spelt_with_underscores(value: Any) -> Any:
    return value.lower().replace("-", "_").replace(" ", "_") if isinstance(value, str) else value


def _not_a_number_of_passes(name: str) -> str:
    system = system_named(f"nat_{name}")
    if system is None or system.passes:
        raise ValueError("cannot end in p and a number, which names the same model at that many passes")
    return name


Choice = BeforeValidator(_spelt_with_underscores)
VariantName = Annotated[Name, AfterValidator(_not_a_number_of_passes)]


class MaskedTraining(Section):
    """What pre-training and every variant share."""

    length_weight: Number = 0.1
    validation_passes: Passes = DEFAULT_PASSES


class RiskTraining(FineTuning):
    label_smoothing: Share = 0.1


class MinimumRisk(Section):
    alpha: Probability = 0.5
    select: Annotated[Literal["argmax", "multinomial", "temperature", "top_k", "nucleus"], Choice] = (
        "multinomial"
    )
    risk: Annotated[Literal["bleu", "gleu", "chrf++", "constant", "noisy_channel"], Choice] = "bleu"
    baseline: Annotated[Literal["none", "running_mean", "critic", "others"], Choice] = "running_mean"
    hypotheses: Annotated[Count, Field(le=256)] = 4
    rollout_passes: Passes = DEFAULT_PASSES
    temperature: Annotated[Number, Field(ge=0.01)] = 0.5
    top_k: Annotated[Count, Field(ge=2)] = 10
    top_p: Annotated[Positive, Field(le=1)] = 0.9
    risk_scale: Positive = 1
    baseline_decay: Share = 0.9
    critic_learning_rate: Positive = 1e-3
    data: TrainingData | None = None
    selection: Literal["bleu", "last"] = "bleu"
    training: RiskTraining = RiskTraining()

    @model_validator(mode="before")
    @classmethod
    def _constant_has_no_baseline(cls, value: Any) -> Any:
        return _without_inherited_baseline(value)

    @field_validator("baseline", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @model_validator(mode="after")
    def _has_a_gradient(self) -> Self:
        if not self.alpha:
            return self
        if self.baseline == "others" and self.hypotheses == 1:
            raise ValueError("the baseline `others` is the mean of the other hypotheses: it needs 2 or more")
        if self.risk == "constant" and self.baseline != "none":
            raise ValueError("a baseline cancels the constant risk, which then controls nothing: use `none`")
        if self.select == "argmax" and self.hypotheses > MAX_LIKELIEST_LENGTHS:
            raise ValueError(f"with argmax, hypotheses are lengths, and at most {MAX_LIKELIEST_LENGTHS}")
        return self

    @property
    def needs_teachers(self) -> bool:
        return self.alpha > 0 and self.risk == "noisy_channel"


def _without_inherited_baseline(variant: Any) -> Any:
    is_constant = isinstance(variant, dict) and _spelt_with_underscores(variant.get("risk")) == "constant"
    return {"baseline": "none", **variant} if is_constant else variant


class NonAutoregressive(MaskedTraining):
    data: TrainingData = "bsr"
    model: Architecture = Architecture()
    training: Training = Training()
    passes: Passes = DEFAULT_PASSES
    length_beam: Annotated[Count, Field(le=MAX_LENGTH_BEAM)] = 5
    curve_passes: OneOrMore[Passes] = list(range(1, 11))
    mrt: MinimumRisk = MinimumRisk()
    variants: dict[VariantName, MinimumRisk] = {}

    @model_validator(mode="before")
    @classmethod
    def _variants_inherit_mrt(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(variants := value.get("variants") or {}, dict):
            return value
        shared = value.get("mrt")
        filled = {name: merged(shared, _without_inherited_baseline(own)) for name, own in variants.items()}
        return {**value, "variants": filled}

    @property
    def masked_training(self) -> MaskedTraining:
        return MaskedTraining(length_weight=self.length_weight, validation_passes=self.validation_passes)

    @property
    def models(self) -> list[str]:
        return ["nat", *(f"nat_{name}" for name in self.variants)]

    def variant(self, model: str) -> MinimumRisk:
        return self.variants[model.removeprefix("nat_")]

    def data_of(self, model: str) -> str:
        return self.data if model == "nat" else self.variant(model).data or self.data

    def described(self, models: list[str]) -> dict[str, Any]:
        """What the report says that no model folder records."""
        data = {name: self.data_of(name) for name in models}
        return {"passes": self.passes, "length_beam": self.length_beam, "data": data} if models else {}

    def controls_of(self, model: str, among: list[str]) -> list[str]:
        """The pre-trained model, and the first variant that is trained alike but without MRT."""

        def schedule(name: str) -> tuple[object, ...]:
            return self.variant(name).training, self.variant(name).selection, self.data_of(name)

        if model == "nat":
            return []
        plain = [name for name in among if name != "nat" and not self.variant(name).alpha]
        alike = [name for name in plain if model not in plain and schedule(name) == schedule(model)]
        return ["nat", *alike[:1]]
