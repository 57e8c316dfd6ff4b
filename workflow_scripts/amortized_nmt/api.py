"""The documented Python interface: load, translate, score, rerank. docs/python.md describes it."""

import copy
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import SupportsFloat

import torch

from amortized_nmt.corpus.text import MAX_LINE_CHARACTERS, Item, chunks
from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.rewards import with_all_rewards
from amortized_nmt.models import Model
from amortized_nmt.progress import log
from amortized_nmt.settings.values import MAX_BEAM, MAX_PASSES
from amortized_nmt.tokens import best_candidate
from amortized_nmt.translator import RERANKING_BEAM, Scored, Translator, precision_for, ranked

Folder = str | os.PathLike[str]
_SURROGATE = re.compile("[\ud800-\udfff]")  # what `surrogateescape` makes of a stray byte


@contextmanager
def _torchs_own_defaults() -> Iterator[None]:
    """The caller's program may have changed them, and the kernels read raw memory as fp32."""
    with ExitStack() as changes:
        if (dtype := torch.get_default_dtype()) != torch.float32:
            changes.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            changes.enter_context(torch.device("cpu"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            changes.enter_context(torch.autocast(kind, enabled=False))
        yield


@_torchs_own_defaults()
def load(
    model: Folder,
    reverse: Folder | None = None,
    lm: Folder | None = None,
    *,
    device: str = "auto",
    precision: str | None = None,
    passes: int | None = None,
) -> "LoadedModel":
    """Open a model folder or an export. With `reverse`, it can also score and rerank."""
    if lm and not reverse:
        raise UserError("a language model is a third term of the reward: give `reverse` too")
    if (device := str(device)) not in ("auto", "cpu", "cuda"):  # it may be torch's own kind
        raise UserError(f"device should be auto, cpu or cuda, not {device}")
    given = [model, *filter(None, (reverse, lm))]
    for folder in given:
        if not folder or not isinstance(folder, str | os.PathLike):
            raise UserError(f"a model is given by the path of its folder, not by {folder!r}")
    folders, passes = list(map(Path, given)), None if passes is None else _whole("passes", passes, MAX_PASSES)
    translator = Translator(folders, 1, device, precision_for(folders[0], precision), passes=passes)
    translator.open_tie_breakers()
    return LoadedModel(translator)


class LoadedModel:
    def __init__(self, translator: Translator) -> None:
        self._translator = translator

    def translate(
        self,
        sentences: Iterable[str],
        beam: int | None = None,
        gamma: float | None = None,
        lm_weight: float = 0,
    ) -> list[str]:
        """Greedily, or with a beam, or with a γ by reranking a beam."""
        return list(self.stream(sentences, beam, gamma, lm_weight))

    def stream(
        self,
        sentences: Iterable[str],
        beam: int | None = None,
        gamma: float | None = None,
        lm_weight: float = 0,
    ) -> Iterator[str]:
        """The same for any number of sentences, of which it holds a chunk at a time."""
        gamma, lm_weight = self._weights(gamma, lm_weight)
        beam = (1 if gamma is None else RERANKING_BEAM) if beam is None else beam
        translator, done = copy.copy(self._translator), 0
        translator.set_beam(_whole("beam", beam, MAX_BEAM))
        if gamma is None:
            translator.reverse = translator.language = None
        for chunk in chunks(_checked(sentences, "sentences"), translator.chunk_size):
            with _torchs_own_defaults():  # not across a `yield`, where the caller's code runs
                lists = translator.search(chunk, "sentences", done + 1, gamma)
            for candidates in lists:
                yield translator.text_of(best_candidate(candidates, gamma, lm_weight))
            done += len(chunk)

    def score(
        self,
        sources: Iterable[str],
        translations: Iterable[str],
        gamma: float | None = None,
        lm_weight: float = 0,
    ) -> list[Scored]:
        """The terms of the reward for each pair, and with a γ their weighted sum."""
        lines = list(_checked(_ordered(translations, "translations"), "translations"))
        scored = self._scored(sources, [[line] for line in lines], {"translations": lines}, gamma, lm_weight)
        return [only for (only,) in scored]

    def rerank(
        self, sources: Iterable[str], candidates: Iterable[Sequence[str]], gamma: float, lm_weight: float = 0
    ) -> list[list[Scored]]:
        """Each source's own list of translations, from the highest reward down."""
        gamma, named = _weight("gamma", gamma), {}
        for number, own in enumerate(_listed(_ordered(candidates, "candidates"), "candidates"), 1):
            name = f"the candidates of source {number}"
            named[name] = list(_checked(own, name))
        return self._scored(sources, list(named.values()), named, gamma, lm_weight)

    @_torchs_own_defaults()
    def _scored(
        self,
        sources: Iterable[str],
        lists: list[list[str]],
        named: dict[str, list[str]],
        gamma: float | None,
        lm_weight: float,
    ) -> list[list[Scored]]:
        """`named` has the lines of `lists` in the same order, under the names that a warning gives them."""
        gamma, lm_weight = self._weights(gamma, lm_weight, scoring=True)
        forward, reverse, language = (
            self._translator.forward,
            self._translator.reverse,
            self._translator.language,
        )
        assert isinstance(forward, Model) and reverse
        tokens = forward.encode_sources(_checked(_ordered(sources, "sources"), "sources"), "sources")
        if len(tokens) != len(lists):
            raise UserError(f"there are {len(tokens):,} sources, but translations for {len(lists):,}")
        repeated = [source for source, own in zip(tokens, lists, strict=True) for _ in own]
        outputs = [each for name, own in named.items() for each in forward.encode_translations(own, name)]
        found = iter(with_all_rewards(forward, reverse, language, repeated, outputs))
        return [ranked(own, list(islice(found, len(own))), gamma, lm_weight) for own in lists]

    def _weights(
        self, gamma: float | None, lm_weight: float, scoring: bool = False
    ) -> tuple[float | None, float]:
        """As Python's own numbers, if the models that they weigh are loaded."""
        gamma, lm_weight = None if gamma is None else _weight("gamma", gamma), _weight("lm_weight", lm_weight)
        if (scoring or gamma is not None) and not self._translator.reverse:
            raise UserError("this needs a reverse model: load(model, reverse)")
        if lm_weight and (gamma is None or not self._translator.language):
            raise UserError("lm_weight needs a gamma, and a language model: load(model, reverse, lm)")
        return gamma, lm_weight


def _whole(name: str, value: object, most: int) -> int:
    """The kernels take Python's own integers, and a sweep over an array gives NumPy's."""
    if not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise UserError(f"{name} should be from 1 to {most:,}, and whole, not {value!r}")
    return int(value)


def _weight(name: str, value: object) -> float:
    with suppress(TypeError, ValueError):  # an array of several has no one value
        if isinstance(value, SupportsFloat) and 0 <= float(value) < math.inf:
            return float(value)
    raise UserError(f"{name} should be a number, 0 or more, not {value!r}")


def _ordered(items: Iterable[Item], name: str) -> Iterable[Item]:
    if isinstance(items, set | frozenset) and len(items) > 1:
        log.warning(f"warning: {name} is a set, whose order may pair them with the wrong sentences")
    return items


def _listed(items: Iterable[Item], name: str) -> Iterable[Item]:
    if isinstance(items, str):
        raise UserError(f"{name} should be a list of sentences, not one string")
    if hasattr(items, "columns") or hasattr(items, "column_names"):  # pandas would give the titles
        raise UserError(f"{name} should be one column of the table, not the table")
    if isinstance(items, Mapping):
        log.warning(f"warning: {name} is a dictionary, whose keys are taken and not its values")
    try:
        return iter(items)
    except TypeError:
        raise UserError(f"{name} should be a list of sentences, not {type(items).__name__}") from None


def _checked(lines: Iterable[str], name: str) -> Iterator[str]:
    """As the commands' reader gives them."""
    for number, line in enumerate(_listed(lines, name), 1):
        if not isinstance(line, str):
            raise UserError(f"{name}, line {number}, should be a string, not {type(line).__name__}")
        line = line.removeprefix("\ufeff").rstrip("\r\n")
        if "\n" in line or len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{name}, line {number}, should be one line of at most {MAX_LINE_CHARACTERS:,} characters"
            )
        if found := _SURROGATE.search(line):
            raise UserError(f"{name}, line {number}, has U+{ord(found[0]):04X}, which is not text")
        yield unicodedata.normalize("NFC", line)
