"""Every setting of a study. The defaults are the paper's for IWSLT'14."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.corpus import Cleaning, Corpus
from amortized_nmt.settings.grids import Grid, point_name
from amortized_nmt.settings.nat import NonAutoregressive
from amortized_nmt.settings.resources import Resources, Slurm
from amortized_nmt.settings.section import Section, merged
from amortized_nmt.settings.training import Distillation, Imitation, QLearning, Training
from amortized_nmt.settings.values import (
    MAX_PASSES,
    BeamWidth,
    Count,
    Distinct,
    Name,
    Number,
    OneOrMore,
)
from amortized_nmt.systems import REFERENCE, SYSTEMS, system_named
from amortized_nmt.tokens import length_cap

STUDENT_BLOCKS = ("kd", "il", "q")

Tokenizer = Literal["13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"]


class Subwords(Section):
    size: Annotated[Count, Field(ge=270, le=1_000_000)] = 10_000
    algorithm: Literal["bpe", "unigram"] = "bpe"
    character_coverage: Annotated[Number, Field(ge=0.98, le=1)] = 0.9999
    sample_sentences: Count = 2_000_000


class Search(Section):
    baseline_beam: BeamWidth = 5
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "fp32"


class Rerank(Section):
    gamma: OneOrMore[Number] = [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
    beam: OneOrMore[BeamWidth] = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]


class PseudoCorpus(Section):
    shards: Annotated[Count, Field(le=10_000)] = 8


class Bleu(Section):
    tokenizer: Tokenizer | None = None
    source_tokenizer: Tokenizer | None = None
    lowercase: bool = False


class BleuForLanguage(Section):
    """What one BLEU computation needs. It is derived from `Bleu`, not typed by users."""

    language: str
    tokenizer: Tokenizer | None = None
    lowercase: bool = False


class Evaluation(Section):
    bootstrap_samples: Annotated[Count, Field(ge=100, le=100_000)] = 1000
    speed_sentences: Count = 1000


class Study(Section):
    study: Name
    seeds: Distinct[Annotated[Count, Field(le=1_000_000)]] = [1]
    corpus: Corpus
    cleaning: Cleaning = Cleaning()
    subwords: Subwords = Subwords()
    model: Architecture = Architecture()
    training: Training = Training()
    kd: Grid[Distillation] = [Distillation()]
    il: Grid[Imitation] = [Imitation()]
    q: Grid[QLearning] = [QLearning()]
    nat: NonAutoregressive = NonAutoregressive()
    systems: OneOrMore[str] = list(SYSTEMS)  # after `nat`, whose variants it may name
    search: Search = Search()
    rerank: Rerank = Rerank()
    pseudo_corpus: PseudoCorpus = PseudoCorpus()
    bleu: Bleu = Bleu()
    evaluation: Evaluation = Evaluation()
    resources: Resources = Resources()
    slurm: Slurm = Slurm()

    @model_validator(mode="before")
    @classmethod
    def _distillation_inherits_training(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(shared := value.get("training") or {}, dict):
            return value

        def inherit(block: Any) -> Any:
            if isinstance(block, list):
                return list(map(inherit, block))
            return {**shared, **(block or {})} if isinstance(block, dict | None) else block

        def fill(student: Any) -> Any:
            if isinstance(student, list):
                return list(map(fill, student))
            if not isinstance(student, dict | None):
                return student
            return {**(student or {}), "training": inherit((student or {}).get("training"))}

        return {**value, "kd": fill(value.get("kd"))}

    @model_validator(mode="before")
    @classmethod
    def _nat_inherits_and_joins_the_systems(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(nat := value.get("nat") or {}, dict):
            return value
        inherited = {key: merged(value.get(key), nat.get(key)) for key in ("model", "training")}
        variants = nat["variants"] if isinstance(nat.get("variants"), dict) else {}
        names = ["nat", *(f"nat_{'no' if name is False else name}" for name in variants)]
        everything = {"systems": [*SYSTEMS, *names]} if "nat" in value else {}
        return {**everything, **value, "nat": nat | inherited}

    @field_validator("study")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name.lower() == "published":
            raise ValueError("is the folder of committed results: choose another name")
        return name

    @field_validator("systems")
    @classmethod
    def _known_systems(cls, names: list[str], earlier: ValidationInfo) -> list[str]:
        if "nat" not in earlier.data:
            return names  # its own mistake is reported
        known = [*SYSTEMS, *earlier.data["nat"].models]
        places = {}
        for name in set(names) - {REFERENCE}:
            system = system_named(name)
            if system is None or (base := system.model if system.passes else name) not in known:
                raise ValueError(f"has no system {name}: choose from {', '.join(known)}")
            if (system.passes or 1) > MAX_PASSES:
                raise ValueError(f"{name} is past the limit of {MAX_PASSES} passes")
            places[name] = known.index(base), system.passes or 0
        if not places:
            raise ValueError(f"needs at least one of {', '.join(known)}")
        return sorted(places, key=places.__getitem__)

    @model_validator(mode="after")
    def _a_sentence_fits_in_a_pass(self) -> Self:
        students = [
            (f"{name}.training", point.training) for name in STUDENT_BLOCKS for point in getattr(self, name)
        ]
        students += [("nat.training", self.nat.training)]
        students += [
            (f"nat.variants.{name}.training", each.training) for name, each in self.nat.variants.items()
        ]
        for key, training in [("training", self.training), *students]:
            # A trajectory may be as long as search allows.
            longest = (
                length_cap(self.cleaning.max_length) if key == "q.training" else self.cleaning.max_length
            )
            if (room := training.batch_tokens // training.passes) <= longest:
                raise ValueError(
                    f"{key}.batch_tokens and {key}.pass_tokens leave {room} tokens a pass, "
                    f"too few for a sentence of {longest}, which cleaning.max_length allows"
                )
        return self

    def grid(self, student: str) -> dict[str, Any]:
        """The student's points by name. The control `kd_beam` has those of `kd`."""
        return {
            point_name(point): point for point in getattr(self, "kd" if student == "kd_beam" else student)
        }

    @property
    def models(self) -> list[str]:
        """Those that the systems decode with."""
        return list(dict.fromkeys(system.model for system in map(system_named, self.systems) if system))

    @property
    def nat_models(self) -> list[str]:
        """A variant brings along the model that it starts from and is measured against."""
        named = [name for name in self.models if name in self.nat.models]
        return list(dict.fromkeys(["nat", *named])) if named else []

    @property
    def pseudo_corpora(self) -> list[str]:
        """Those that some student of the study learns from."""
        reads = {"kd": "bsr", "il": "bsr", "kd_beam": "beam"}
        wanted = {*map(reads.get, self.models), *map(self.nat.data_of, self.nat_models)}
        return [name for name in ("bsr", "beam") if name in wanted]

    def bleu_into(self, language: str) -> BleuForLanguage:
        tokenizer = self.bleu.tokenizer if language == self.corpus.target else self.bleu.source_tokenizer
        return BleuForLanguage(language=language, tokenizer=tokenizer, lowercase=self.bleu.lowercase)
