"""Every setting of a study. The defaults are the paper's for IWSLT'14."""

import re
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from amortized_nmt.settings.architecture import Architecture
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
    Encoding,
    FileName,
    Name,
    Number,
    OneOrMore,
    Share,
)
from amortized_nmt.systems import REFERENCE, SYSTEMS, system_named
from amortized_nmt.tokens import length_cap

STUDENT_BLOCKS = ("kd", "il", "q")

Tokenizer = Literal["13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"]


class Download(Section):
    url: Annotated[str, Field(pattern=r"^https?://[^/]+/.*[^/]$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

    @property
    def name(self) -> str:
        return PurePosixPath(urlsplit(self.url).path).name


File = Annotated[
    Annotated[FileName, Tag("<path>")] | Annotated[Download, Tag("<download>")],
    Discriminator(lambda value: "<download>" if isinstance(value, dict | Download) else "<path>"),
]
FilePair = Annotated[list[File], Field(min_length=2, max_length=2)]


class Synthetic(Section):
    train: Annotated[Count, Field(le=10_000_000)] = 8000
    valid: Annotated[Count, Field(le=100_000)] = 300
    test: Annotated[Count, Field(le=100_000)] = 500
    seed: Count = 1
    omission: Share = 0.5


class Corpus(Section):
    source: Name
    target: Name
    train: FilePair | None = None
    valid: FilePair | None = None
    test: FilePair | None = None
    more_tests: dict[Name, FilePair] = {}
    allow_overlap: list[Name] = []
    folder: FileName | None = None
    encoding: Encoding = "utf-8"
    synthetic: Synthetic | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.source.lower() == self.target.lower():
            raise ValueError("source and target need different names")
        for split in ("train", "valid", "test"):
            if split in self.more_tests:
                raise ValueError(f"more_tests cannot have a set called {split}")
            if self.synthetic and getattr(self, split):
                raise ValueError(f"has both {split} and synthetic: remove one")
            if not self.synthetic and not getattr(self, split):
                raise ValueError(f"needs {split}: [source file, target file]")
        if unknown := [name for name in self.allow_overlap if name not in self.more_tests]:
            raise ValueError(f"allow_overlap names {unknown[0]}, which is not in more_tests")
        if self.synthetic and (self.source, self.target) != ("de", "en"):
            raise ValueError("the synthetic corpus has source de and target en")
        return self

    @model_validator(mode="after")
    def _no_wildcards(self) -> Self:
        for file in chain(*self.files.values()):
            path = file.name if isinstance(file, Download) else str(self.local_path(file))
            if re.search(r"\{.*\}", path):
                raise ValueError(
                    f"Snakemake takes the braces in {path} for a wildcard: rename it or link to it"
                )
        return self

    @property
    def files(self) -> dict[str, list[str | Download]]:
        """The source and target file of each split that is not generated."""
        splits = {"train": self.train, "valid": self.valid, "test": self.test, **self.more_tests}
        return {split: pair for split, pair in splits.items() if pair}

    def local_path(self, file: str | Download) -> Path | None:
        """Where the user keeps a file, or None if it has to be downloaded."""
        folder = Path(self.folder or "").expanduser()
        if isinstance(file, Download):
            return folder / file.name if self.folder else None
        return folder / Path(file).expanduser()


class Cleaning(Section):
    max_length: Annotated[Count, Field(le=1024)] = 250
    max_length_ratio: Annotated[Number, Field(ge=1)] | None = None
    remove_held_out: bool = True
    drop_duplicates: bool = False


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
