"""From a timed sample to each stage's device-hours and disk. docs/cluster.md says how near it comes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.schema import Study
from amortized_nmt.settings.teachers import LanguageModel
from amortized_nmt.settings.training import DirectReward, Optimisation, QLearning
from amortized_nmt.systems import Q_VARIANTS

# An update's cost in likelihood updates, and a stored candidate's size, as measured on Multi30k.
_IL_UPDATE, _IL_OWN_PREFIXES, _Q_UPDATE, _POLISH_UPDATE = 2.8, 1.0, 1.2, 2.5
_CANDIDATE_BYTES, _CANDIDATE_TOKEN_BYTES = 7, 0.3
_TEXT_BYTES = 5  # a subword
_STEP_BYTES = 12
_SHARD_MINUTES = 60  # short jobs are scheduled sooner


@dataclass(frozen=True)
class Sample:
    device: str
    pairs: int
    source_length: float  # mean subwords, with EOS
    target_length: float
    parameters: int
    training_seconds: float  # a token of `batch_tokens`
    batch_fill: float  # target tokens a token of `batch_tokens`
    search_seconds: dict[str, float]  # a sentence, by `greedy`, `beam` and `bsr` at the widest beam


class Stage(NamedTuple):
    name: str
    seconds: float
    stored_bytes: float


@dataclass(frozen=True)
class Forecast:
    study: Study
    sample: Sample
    valid: int  # sentences
    tests: int
    monolingual: int = 0

    def stages(self) -> list[Stage]:
        study, sample, seeds = self.study, self.sample, len(self.study.seeds)
        corpus = sample.pairs * (sample.source_length + sample.target_length) * (2 * _TEXT_BYTES + 2)
        each_seed = (Stage(name, seeds * time, seeds * size) for name, time, size in self._one_seed())
        return [Stage("data", 0, corpus * (1 + seeds * len(study.pseudo_corpora) / 2)), *each_seed]

    def shards(self) -> int:
        """So that a shard of BSR takes an hour, or half of its time limit if that is less."""
        minutes = min(_SHARD_MINUTES, self.study.resources.search_minutes / 2)
        sentences = max(self.sample.pairs, self.monolingual)  # each has that many shards
        return min(10_000, math.ceil(sentences * self.sample.search_seconds["bsr"] / 60 / minutes))

    def _one_seed(self) -> Iterator[Stage]:
        study, sample, model_bytes = self.study, self.sample, 4 * self.sample.parameters
        widest = max(study.rerank.beam)
        yield self._teachers()
        if study.language_model:
            yield self._language_model(study.language_model)
        yield self._search("tune", self.valid, "bsr", sum(study.rerank.beam), widest)
        q_points = self._q_points()
        learners = list(chain(*q_points.values()))
        kinds = {kind for point in learners for kind in point.stored_kinds}
        widths = {"bsr": widest, "beam": study.search.baseline_beam}
        for name in sorted({*study.pseudo_corpora, *({"bsr"} & kinds)}, reverse=True):
            sources = self._sources if name in study.pseudo_corpora else sample.pairs
            yield self._search(f"pseudo_corpus: {name}", sources, name, widths[name], widths[name])
        if kinds:
            wide = {point.wide_beam for point in learners if point.shares.teacher_wide_beam}
            wide -= {widest} if "bsr" in {*study.pseudo_corpora, *kinds} else set()  # BSR's search serves
            beams = sum(wide) + 6 * ("teacher_beam" in kinds) + 10 * ("ensemble" in kinds)
            searched = self._search("trajectories", sample.pairs, "beam", beams, widths["beam"])
            scoring = 2 * len(kinds) * sample.pairs * sample.search_seconds["greedy"]
            partner = self._training(study.training) + self._polishing()
            partner *= ("ensemble" in kinds) / len(study.seeds)
            steps = 2 * len(kinds) * sample.pairs * sample.target_length * _STEP_BYTES
            yield Stage("trajectories", searched.seconds + scoring + partner, searched.stored_bytes + steps)
        students = {*study.models, *q_points, *(["kd"] if "il" in study.models else [])}
        distilling = [self._training(each.training, self._size(each.model)) for each in study.kd]
        grids = {
            **dict.fromkeys(("kd", "kd_beam"), distilling),
            "il": [
                self._training(each.training, _IL_UPDATE + each.p * _IL_OWN_PREFIXES) for each in study.il
            ],
            **{
                name: [self._training(each.training, _Q_UPDATE) for each in points]
                for name, points in q_points.items()
            },
            "rl": [self._training(each.training) + self._rollouts(each) for each in study.rl],
        }
        for name, points in grids.items():
            if name in students:
                yield Stage(name, sum(points), (len(points) + 1) * model_bytes)
        if study.nat_models:
            yield self._nat()
        sentences = self.valid + self.tests + 5 * min(self.tests, study.evaluation.speed_sentences)
        seconds = (sample.search_seconds.get(name, sample.search_seconds["beam"]) for name in study.systems)
        yield Stage("evaluate", sentences * sum(seconds), 0)

    def _q_points(self) -> dict[str, list[QLearning]]:
        """Those that are trained. A variant has only q's chosen point, taken here to be the first."""
        study = self.study
        own = {"q": study.q} if "q" in (*study.models, *study.grids) else {}
        return own | {
            name: list(study.grid(name).values())[:1] for name in study.models if name in Q_VARIANTS
        }

    @property
    def _sources(self) -> int:
        return self.sample.pairs + self.monolingual

    def _size(self, form: Architecture | None) -> float:
        """Beside the forward teacher's."""
        return _layer_weights(form) / _layer_weights(self.study.model) if form else 1

    def _teachers(self) -> Stage:
        reverse = self.study.teacher("reverse")
        size = self._size(reverse.model)
        seconds = self._training(self.study.training) + self._training(reverse.training, size)
        seconds = (0 if self.study.teachers else seconds) + self._polishing() + self._polishing(size)
        copies = 2 if self.study.polish else 1
        return Stage("teachers", seconds, 4 * self.sample.parameters * (1 + size) * copies)

    def _polishing(self, size: float = 1) -> float:
        polish = self.study.polish
        return self._training(polish.training, _POLISH_UPDATE * size) if polish else 0

    def _language_model(self, own: LanguageModel) -> Stage:
        """A decoder alone is about half of a model, and BSR about a pass through each teacher."""
        size, widths = self._size(own.model) / 2, self.study.rerank.beam
        searches = self.valid * sum(widths) / max(widths) + self.tests
        searches += self._sources * ("bsr" in self.study.pseudo_corpora)
        teachers = 1 + self._size(self.study.teacher("reverse").model)
        seconds = searches * self.sample.search_seconds["bsr"] * size / teachers
        seconds += 0 if own.folder else self._training(own.training, size)
        return Stage("language model", seconds, 4 * self.sample.parameters * size)

    def _training(self, settings: Optimisation, updates_cost: float = 1) -> float:
        """To `max_updates`, with a validation after each epoch."""
        sample, tokens = self.sample, settings.max_updates * settings.batch_tokens
        validations = tokens * sample.batch_fill / (sample.pairs * sample.target_length)
        validations += settings.max_updates / (settings.validate_updates or math.inf)
        validating = validations * self.valid * 2 * sample.search_seconds["greedy"]
        return tokens * sample.training_seconds * updates_cost + validating

    def _rollouts(self, point: DirectReward) -> float:
        """A deviation costs about as much as a candidate of BSR."""
        sample, tokens = self.sample, point.training.max_updates * point.training.batch_tokens
        sentences = tokens * sample.batch_fill / sample.target_length / point.replays
        return sentences * sample.search_seconds["bsr"] * (point.deviations + 1) / max(self.study.rerank.beam)

    def _search(self, name: str, sentences: int, method: str, beams: int, timed_beam: int) -> Stage:
        """Time is taken to grow in step with the width of the beam."""
        candidate = _CANDIDATE_BYTES + _CANDIDATE_TOKEN_BYTES * self.sample.target_length
        seconds = sentences * self.sample.search_seconds[method] * beams / timed_beam
        return Stage(name, seconds, sentences * beams * candidate)

    def _nat(self) -> Stage:
        nat, models = self.study.nat, self.study.nat_models
        size = self._size(nat.model)
        seconds = self._training(nat.training, size)
        for variant in map(nat.variant, models[1:]):
            rollouts = variant.hypotheses * (variant.rollout_passes + 1) / 2 * bool(variant.alpha)
            seconds += self._training(variant.training, size * (1 + rollouts))
        passes = sum({*nat.curve_passes, nat.passes}) * nat.length_beam * (self.valid + self.tests)
        seconds += len(models) * passes * size * self.sample.search_seconds["greedy"] / 2
        return Stage("nat", seconds, len(models) * 4 * self.sample.parameters * size)


def _layer_weights(form: Architecture) -> int:
    encoder = form.encoder_layers * (4 * form.width + 2 * form.feed_forward_of("encoder"))
    return form.width * (encoder + form.decoder_layers * (8 * form.width + 2 * form.feed_forward))
