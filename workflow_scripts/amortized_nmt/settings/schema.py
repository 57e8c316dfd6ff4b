"""Every setting of a study. The defaults are the paper's for IWSLT'14."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from amortized_nmt.settings.architecture import Architecture, changed_form, deep_and_shallow
from amortized_nmt.settings.corpus import Cleaning, Corpus
from amortized_nmt.settings.evaluation import (
    TOKENIZERS_BY_LONG_NAME,
    Bleu,
    BleuForLanguage,
    Evaluation,
    OutsideFiles,
)
from amortized_nmt.settings.grids import Grid, point_name
from amortized_nmt.settings.nat import NonAutoregressive
from amortized_nmt.settings.resources import Resources, Slurm
from amortized_nmt.settings.section import Section, merged
from amortized_nmt.settings.subwords import Subwords
from amortized_nmt.settings.teachers import GivenTeachers, LanguageModel, Polish, Teacher
from amortized_nmt.settings.training import (
    DirectReward,
    Distillation,
    Imitation,
    QLearning,
    QVariants,
    Training,
)
from amortized_nmt.settings.values import (
    MAX_PASSES,
    BeamWidth,
    Count,
    Distinct,
    Name,
    Number,
    OneOrMore,
    Precision,
    typed_path,
    without_variant,
)
from amortized_nmt.systems import (
    DEFAULT_SYSTEMS,
    DISTILLED_FROM,
    EXPORTS,
    EXTERNAL,
    Q_VARIANTS,
    REFERENCE,
    SYSTEMS,
    system_named,
)
from amortized_nmt.tokens import length_cap, longest_source

STUDENT_BLOCKS = ("kd", "il", "q", "rl")


class Search(Section):
    baseline_beam: BeamWidth = 5
    precision: Precision = "fp32"


class Rerank(Section):
    gamma: OneOrMore[Number] = [0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
    beam: OneOrMore[BeamWidth] = [5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100]


class PseudoCorpus(Section):
    shards: Annotated[Count, Field(le=10_000)] = 8
    monolingual_shards: Annotated[Count, Field(le=10_000)] | None = None  # None is `shards`
    precision: Precision | None = None  # None is that of `search`
    prune: bool = True


def _inherited(study: dict[str, Any], block: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": changed_form(study.get("model"), block.get("model")),
        "training": merged(study.get("training"), block.get("training")),
    }


def _student_form(teachers: Any, own: Any) -> Any:
    """`own` is changes to the teachers' architecture, the name of the preset, or a list of those."""
    if isinstance(own, list):
        return [_student_form(teachers, each) for each in own]
    if own == "deep_shallow":
        with suppress(ValidationError):  # which is reported under `model`
            return deep_and_shallow(Architecture.model_validate(teachers)).model_dump()
        return None
    if isinstance(own, str):
        raise ValueError(f"kd.model: the only preset is deep_shallow, not {own}")
    return changed_form(teachers, own)


class Study(Section):
    study: Name
    seeds: Distinct[Annotated[Count, Field(le=1_000_000)]] = [1]
    corpus: Corpus
    cleaning: Cleaning = Cleaning()
    subwords: Subwords = Subwords()
    model: Architecture = Architecture()
    training: Training = Training()
    reverse: Teacher | None = None  # None is like the forward teacher
    teachers: GivenTeachers | None = None
    polish: Polish | None = None
    language_model: LanguageModel | None = None
    kd: Grid[Distillation] = [Distillation()]
    il: Grid[Imitation] = [Imitation()]
    q: Grid[QLearning] = [QLearning()]
    q_variants: QVariants = QVariants()
    rl: Grid[DirectReward] = [DirectReward()]
    nat: NonAutoregressive = NonAutoregressive()
    external: dict[Name, OutsideFiles] = {}
    systems: OneOrMore[str] = Field(DEFAULT_SYSTEMS, validate_default=True)  # after the blocks that name some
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
            own = student or {}
            form = {"model": _student_form(value.get("model"), own["model"])} if own.get("model") else {}
            return {**own, "training": inherit(own.get("training")), "model": None, **form}

        return {**value, "kd": fill(value.get("kd"))}

    @model_validator(mode="before")
    @classmethod
    def _reverse_inherits(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(own := value.get("reverse") or {}, dict):
            return value
        return {**value, "reverse": own | _inherited(value, own) if own else None}

    @model_validator(mode="before")
    @classmethod
    def _language_model_inherits(cls, value: Any) -> Any:
        if not isinstance(value, dict) or (own := value.get("language_model", False)) is False:
            return {**value, "language_model": None} if isinstance(value, dict) else value
        if not isinstance(own := {} if own in (None, True) else own, dict):  # a bare heading asks for one
            return value
        return {**value, "language_model": own | _inherited(value, own)}

    @model_validator(mode="before")
    @classmethod
    def _nat_inherits_and_joins_the_systems(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(nat := value.get("nat") or {}, dict):
            return value
        variants = nat["variants"] if isinstance(nat.get("variants"), dict) else {}
        names = ["nat", *(f"nat_{'no' if name is False else name}" for name in variants)]
        everything = {"systems": [*DEFAULT_SYSTEMS, *names]} if value.get("nat", False) is not False else {}
        return {**everything, **value, "nat": nat | _inherited(value, nat)}

    @field_validator("polish", mode="before")
    @classmethod
    def _as_a_switch(cls, value: Any) -> Any:
        return None if value is False else {} if value is True or value is None else value

    @field_validator("study")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name.lower() == "published":
            raise ValueError("is the folder of committed results: choose another name")
        return name

    @field_validator("systems")
    @classmethod
    def _known_systems(cls, names: list[str], earlier: ValidationInfo) -> list[str]:
        if not {"nat", "external"} <= earlier.data.keys():
            return names  # their own mistakes are reported
        outside = [EXTERNAL + name for name in earlier.data["external"]]
        known = [*SYSTEMS, *Q_VARIANTS, *EXPORTS, *earlier.data["nat"].models, *outside]
        places = {}
        for name in {*names, *outside} - {REFERENCE}:
            system = system_named(name)
            if system is None or (base := system.model if system.passes else name) not in known:
                raise ValueError(f"has no system {name}: choose from {', '.join(known)}")
            if (system.passes or 1) > MAX_PASSES:
                raise ValueError(f"{name} is past the limit of {MAX_PASSES} passes")
            places[name] = known.index(base), system.passes or 0
        if not places.keys() - set(outside):
            raise ValueError(f"needs at least one of {', '.join(known)}")
        return sorted(places, key=places.__getitem__)

    @model_validator(mode="after")
    def _a_sentence_fits_in_a_pass(self) -> Self:
        students = [
            (f"{name}.training", point.training) for name in self.blocks for point in getattr(self, name)
        ]
        students += [("nat.training", self.nat.training)]
        students += [("language_model.training", self.language_model.training)] if self.language_model else []
        students += [
            (f"nat.variants.{name}.training", each.training) for name, each in self.nat.variants.items()
        ]
        students += [("polish.training", self.polish.training)] if self.polish else []
        teachers = [("training", self.training), ("reverse.training", self.teacher("reverse").training)]
        for key, training in [*teachers, *students]:
            # A trajectory may be as long as search allows.
            searches = key in ("q.training", "rl.training")
            longest = length_cap(self.cleaning.max_length) if searches else self.cleaning.max_length
            if (room := training.batch_tokens // training.passes) <= longest:
                raise ValueError(
                    f"{key}.batch_tokens and {key}.pass_tokens leave {room} tokens a pass, "
                    f"too few for a sentence of {longest}, which cleaning.max_length allows"
                )
        return self

    @model_validator(mode="after")
    def _architectures_fit_the_text(self) -> Self:
        forms = [("model", self.model), ("reverse.model", self.teacher("reverse").model)]
        forms += [("nat.model", self.nat.model)]
        forms += [("kd.model", point.model) for point in self.kd if point.model]
        forms += [("language_model.model", self.language_model.model)] if self.language_model else []
        for key, form in forms:
            needed = length_cap(self.cleaning.max_length) + 2
            if (form.learned_positions or needed) < needed:
                raise ValueError(
                    f"{key} has {form.learned_positions} learned positions, and a translation may need "
                    f"{needed}: lower cleaning.max_length to {longest_source(form.learned_positions or 0)}"
                )
            if form.tied_embeddings == "all" and not self.subwords.joint_dictionary:
                raise ValueError(f"{key}.tied_embeddings cannot be `all` without subwords.joint_dictionary")
        return self

    @model_validator(mode="after")
    def _outside_files_are_of_known_sets(self) -> Self:
        for name, files in self.external.items():
            if "test" not in files or not files.keys() <= set(self.splits):
                raise ValueError(
                    f"external.{name} needs a file for test, and can have one for {', '.join(self.splits)}"
                )
        return self

    @model_validator(mode="after")
    def _an_ensemble_has_two_teachers(self) -> Self:
        students = [name for name in self.models if name in ("q", *Q_VARIANTS)]
        if self.teachers and any(
            each.shares.ensemble for name in students for each in self.grid(name).values()
        ):
            raise ValueError("q's ensemble needs a second forward teacher, and `teachers` gives only one")
        return self

    @field_serializer("polish", "language_model", mode="wrap")
    def _off_is_false(self, value: Section | None, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(value) if value else False

    def teacher(self, name: str) -> Teacher:
        return (name == "reverse" and self.reverse) or Teacher(model=self.model, training=self.training)

    def grid(self, student: str) -> dict[str, Any]:
        """The student's points by name. The control `kd_beam` has those of `kd`, and a variant of `q` q's."""
        if student in Q_VARIANTS:
            added = Q_VARIANTS[student], self.q_variants.added_share
            return {name: point.with_added(*added) for name, point in self.grid("q").items()}
        return {
            point_name(point): point for point in getattr(self, "kd" if student == "kd_beam" else student)
        }

    @property
    def splits(self) -> list[str]:
        return ["valid", "test", *self.corpus.more_tests]

    def splits_of(self, system: str) -> list[str]:
        files = self.outside_files.get(system)
        return [split for split in self.splits if files is None or split in files]

    @property
    def outside_files(self) -> dict[str, dict[str, Path]]:
        """By system and split."""
        return {
            EXTERNAL + name: {split: typed_path(file) for split, file in files.items()}
            for name, files in self.external.items()
        }

    @property
    def given_models(self) -> dict[str, Path]:
        """The folders of those that the study does not train."""
        given = dict(self.teachers or {}) | {"lm": self.language_model and self.language_model.folder}
        return {name: typed_path(str(folder)) for name, folder in given.items() if folder}

    @property
    def models(self) -> list[str]:
        """Those that the systems decode with."""
        systems = map(system_named, self.systems)
        return list(dict.fromkeys(system.model for system in systems if system and system.model))

    @property
    def grids(self) -> list[str]:
        return self.grids_behind(self.models)

    def grids_behind(self, models: list[str]) -> list[str]:
        """The students whose points are compared. il starts from kd's best, and a variant of q takes q's."""
        named = ["q" if name in Q_VARIANTS else name for name in models]
        students = dict.fromkeys(["kd"] * ("il" in named) + named)
        return [
            name for name in students if name in (*STUDENT_BLOCKS, "kd_beam") and len(self.grid(name)) > 1
        ]

    @property
    def blocks(self) -> list[str]:
        """Of students: the paper's, and others if they are trained. So a new one changes no earlier study."""
        return [name for name in STUDENT_BLOCKS if name in (*DEFAULT_SYSTEMS, *self.models)]

    @property
    def nat_models(self) -> list[str]:
        """A variant brings along the model that it starts from and is measured against."""
        named = [name for name in self.models if name in self.nat.models]
        return list(dict.fromkeys(["nat", *named])) if named else []

    @property
    def pseudo_corpora(self) -> list[str]:
        """Those that some student of the study learns from."""
        reads = DISTILLED_FROM | {"il": "bsr"}
        wanted = {*map(reads.get, self.models), *map(self.nat.data_of, self.nat_models)}
        return [name for name in ("bsr", "beam") if name in wanted]

    @property
    def precisions(self) -> list[str]:
        """Those that some search of the study runs in."""
        rollouts = [point.rollout_precision for point in self.rl if "rl" in self.models]
        named = [self.search.precision, self.pseudo_corpus.precision, *rollouts]
        return list(dict.fromkeys(filter(None, named)))

    def bleu_into(self, language: str) -> BleuForLanguage:
        tokenizer = self.bleu.tokenizer if language == self.corpus.target else self.bleu.source_tokenizer
        tokenizer = tokenizer or TOKENIZERS_BY_LONG_NAME.get(without_variant(language))
        return BleuForLanguage(language=language, tokenizer=tokenizer, lowercase=self.bleu.lowercase)

    @property
    def scoring(self) -> BleuForLanguage:
        """With what BLEU does not read, so that a change of that trains nothing."""
        stripped = self.subwords.moses.strip_diacritics if self.subwords.moses else []
        return self.bleu_into(self.corpus.target).model_copy(
            update={
                "chrf_lowercase": self.bleu.chrf_lowercase,
                "ter_normalised": self.bleu.ter_normalised,
                "source_lacks_diacritics": self.corpus.source in stripped,
            }
        )
