"""Recognise a study's languages in a column's title, a key, an attribute or a file's name."""

import gettext
import locale
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pycountry

from amortized_nmt.corpus.text import DECOMPRESSORS
from amortized_nmt.errors import UserError
from amortized_nmt.settings.values import without_variant

ROLES = ({"source", "src"}, {"target", "tgt", "trg"})
_FILLERS = "|".join(["text", "sentence", "segment", "translation", *ROLES[0], *ROLES[1]])
_FILLER = re.compile(rf"^(?:{_FILLERS})[ _.-]+|[ _.-]+(?:{_FILLERS})$")
_LABEL = re.compile(r"\(?(.*?)\)?((?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*| \(.*\))", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_TO = re.compile(r"[-_ ]to[-_ ](?=([a-z]+))", re.IGNORECASE)
_LOCALE = r"([a-z]{2})[-_]?([a-z]{2})"
_TWO_LOCALES = re.compile(rf"(?<![^\W_])(?={_LOCALE}[-_ ]{_LOCALE}(?![^\W_]))", re.IGNORECASE)
_STANDARD_FORMS = {"cmn": "zh", "ekk": "et", "lvs": "lv"}  # ISO 639 gives the short code to their group
_FORMAT_SUFFIXES = {*DECOMPRESSORS, ".txt", ".sgm", ".sgml", ".xml"}

Places = tuple[int | None, int | None]


class _Label(NamedTuple):
    language: str
    variant: frozenset[str]  # script and region


@lru_cache(maxsize=1024)
def _parsed(label: str) -> _Label:
    found = _LABEL.fullmatch(_FILLER.sub("", label.strip().casefold()))
    assert found, "the pattern takes any text"
    return _Label(found[1].replace("_", " "), frozenset(re.findall(r"[a-z\d]+", found[2])))


def _spellings(entry: Any, locales: Sequence[str] = ()) -> set[str]:
    """Codes, and names in English and in `locales`, without such additions as "(macrolanguage)"."""
    names = [entry.name, getattr(entry, "common_name", "")]
    if hasattr(entry, "alpha_2"):
        names.append(getattr(entry, "inverted_name", "").partition(",")[0])  # "Greek, Modern"
    for own in locales:
        names.append(
            gettext.translation("iso639-3", pycountry.LOCALES_DIR, [own], fallback=True).gettext(entry.name)
        )
    codes = [getattr(entry, kind, "") for kind in ("alpha_2", "alpha_3", "bibliographic")]
    return {spelling.partition(" (")[0].casefold() for spelling in [*codes, *names] if spelling}


@cache
def _major_languages() -> dict[str, Any]:
    """Those with a two-letter code. Among all 7,000, almost any three letters are a language."""
    entries = [entry for entry in pycountry.languages if hasattr(entry, "alpha_2")]
    return {spelling: entry for entry in entries for spelling in _spellings(entry)}


def _entry(language: str) -> Any:
    table = pycountry.languages
    return _major_languages().get(language) or table.get(alpha_3=language) or table.get(name=language)


def short_code(language: str) -> str:
    """The `en` of eng_Latn, English or en-GB. A language with no two-letter code keeps its name."""
    plain = without_variant(language)
    plain = _STANDARD_FORMS.get(plain, plain)
    return getattr(_major_languages().get(plain), "alpha_2", plain) if len(plain) > 2 else plain


def is_title(label: str) -> bool:
    """Whether a cell reads like the title of a column of sentences, whatever the study's languages."""
    language = _parsed(label).language
    return language in _major_languages() or bool(re.fullmatch(_FILLERS, language))


def language_pairs_in(file_name: str) -> list[tuple[str, str]]:
    """The (de, en) of news.de-en.tsv, and of news.de-AT_en.tsv."""
    return [
        (without_variant(first), without_variant(second))
        for first, second in pairwise(labels_in(_pair_spelt_out(file_name)))
        if _is_one_language(first) and _is_one_language(second)
        if not (len(first) == 2 and first.isupper() and second[0].islower())  # the CH of gsw-CH_de
    ]


def _is_one_language(label: str) -> bool:
    """fr-CA is, and en-FR, which is no known locale, may be two."""
    language, *variant = words_in(label.lower())
    is_locale = "_".join([language, *variant]) in locale.locale_alias
    known = _major_languages()
    return language in known and (is_locale or len(variant) != 1 or variant[0] not in known)


def may_name_two_languages(file_name: str) -> bool:
    """As in fr-en.tsv, or in strings_fr_CA.tsv, whose other language is anyone's guess."""
    known = (word.lower() in _major_languages() for word in words_in(_stem(file_name)))
    return bool(language_pairs_in(file_name)) or any(map(all, pairwise(known)))


def words_in(name: str) -> list[str]:
    return _WORD.findall(name)


def labels_in(name: str) -> list[str]:
    """Its words, with any script and region joined to their language: train, fr-CA, zho_Hans."""
    labels: list[str] = []
    for gap, word, following in re.findall(r"([\W_]*)([^\W_]+)(?=[-_]([^\W_]+)|)", name):
        if labels and gap in ("-", "_") and _is_variant_of(labels[-1], word, following):
            labels[-1] += gap + word
        else:
            labels.append(word)
    return labels


def _is_variant_of(label: str, word: str, following: str) -> bool:
    known = _major_languages()
    if re.fullmatch("[a-z]{2,3} [A-Z][a-z]{3}", f"{label} {word}"):
        return bool(pycountry.scripts.get(alpha_4=word)) and word.lower() not in known  # Thai is both
    found = re.fullmatch("([a-z]{2,3})(?:[-_][A-Z][a-z]{3})? (?:[A-Z]{2}|419)", f"{label} {word}")
    if not found or (len(found[1]) == 3 and found[1] not in known):
        return False
    # The capitals of de-EN and of my_DE-FR are languages.
    return (word != "EN" or found[1] == "en") and not (following.isupper() and following.lower() in known)


def last_name_part(path: str) -> str:
    """The `de` of train.de, train.de.gz, test.de.sgm or de.txt."""
    name = PurePosixPath(path)
    while name.suffix.lower() in _FORMAT_SUFFIXES:
        name = name.with_suffix("")
    return name.name.rpartition(".")[2]


def _stem(file_name: str) -> str:
    """Without its extension, and with en2de as en-de."""
    return re.sub(r"\.[^\W_]+$", "", re.sub(r"(?i)(?<=[a-z]{2})2(?=[a-z]{2})", "-", file_name))


def _pair_spelt_out(file_name: str) -> str:
    """Its stem, with en_to_de as `en de`, and with EN-US_PT-BR or enUS-ptBR as `en_US pt_BR`."""
    stem = _TO.sub(lambda to: " " if to[1].lower() in _major_languages() else to[0], _stem(file_name))
    for found in _TWO_LOCALES.finditer(stem):
        locales = [f"{found[at].lower()}_{found[at + 1].upper()}" for at in (1, 3)]
        if all(each.lower() in locale.locale_alias for each in locales):  # one alone may be two languages
            return stem[: found.start(1)] + " ".join(locales) + stem[found.end(4) :]
    return stem


class Languages:
    """A source and a target language. With `exact`, they are labels that the user has spelt out."""

    def __init__(self, source: str, target: str, exact: bool = False) -> None:
        self.names, self._exact = (source, target), exact
        self._wanted = [_parsed(name) for name in self.names]
        entries = [_entry(wanted.language) for wanted in self._wanted]
        locales = [entry.alpha_2 for entry in entries if hasattr(entry, "alpha_2")]
        self._spellings = [
            {wanted.language, *(_spellings(entry, locales) if entry else ())}
            for wanted, entry in zip(self._wanted, entries, strict=True)
        ]
        self._known: dict[tuple[str, ...], Places] = {}

    def __str__(self) -> str:
        return " and ".join(self.names)

    def names_side(self, label: str, side: int) -> bool:
        if self._exact:
            return label.strip().casefold() == self.names[side].casefold()
        found, wanted = _parsed(label), self._wanted[side].variant
        return found.language in self._spellings[side] and (
            found.variant <= wanted or wanted <= found.variant
        )

    def find(self, labels: tuple[str, ...], name: str, line: int) -> Places:
        """Where the source and the target are among `labels`, on that line of the file `name`."""
        if labels not in self._known:
            if len(self._known) > 10_000:
                self._known.clear()
            source, target = (self._find_side(labels, side, f"{name}, line {line}") for side in (0, 1))
            self._known[labels] = (None, None) if source == target else (source, target)
        return self._known[labels]

    def _find_side(self, labels: tuple[str, ...], side: int, place: str) -> int | None:
        found = [index for index, label in enumerate(labels) if self.names_side(label, side)]
        closest = [index for index in found if _parsed(labels[index]).variant == self._wanted[side].variant]
        if len(closest or found) > 1:
            rivals = " and ".join(repr(labels[index]) for index in found)
            raise UserError(f"{place}: {rivals} could each be {self.names[side]}. Choose with `columns`")
        return next(iter(closest or found), None)

    def order_in(self, file_name: str) -> tuple[int, int] | None:
        """(0, 1) if the name has the source and then the target, as in news.de-en.tsv; (1, 0) if reversed."""
        has_tongan = any("to" in own for own in self._spellings)
        labels = labels_in(stem := _stem(file_name) if has_tongan else _pair_spelt_out(file_name))
        runs = map(words_in, labels if language_pairs_in(file_name) else [stem])
        # Failing whole labels, en-US may serve for en-GB, and the DE of en-DE may be a language.
        for readings in ([labels], [list(map(without_variant, labels))], runs):
            if orders := {
                order
                for words in readings
                for pair in pairwise(words)
                for order in ((0, 1), (1, 0))
                if all(map(self.names_side, pair, order))
            }:
                return orders.pop() if len(orders) == 1 else None
        return None

    def may_be_reversed_in(self, file_name: str) -> bool:
        """As in train.ende.tsv, if the source is de. Two codes that are run together may also be a word."""
        halves = (
            (word[: len(word) // 2], word[len(word) // 2 :]) for word in re.findall("[A-Za-z]+", file_name)
        )
        return any(self.names_side(first, 1) and self.names_side(second, 0) for first, second in halves)

    def side_of_file(self, file_name: str) -> int | None:
        """0 for train.de-en.de, train.de.txt or german.txt, if the source is de."""
        for word in reversed(file_name.split(".")[-2:]):
            sides = [side for side in (0, 1) if self.names_side(word, side)]
            if len(sides) != 1:
                continue
            is_one = labels_in(word) == [word] and (
                word == last_name_part(file_name) or _is_one_language(word)
            )
            if is_one or self.order_in(f"{word}.txt") is None:
                return sides[0]
        return None


def find_roles(labels: Sequence[str]) -> tuple[int, int] | None:
    """Where the labels "source" and "target" are, which say nothing of the languages."""
    sources, targets = (
        [
            index
            for index, label in enumerate(labels)
            if role & set(re.split("[ _]", label.strip().casefold())[:1]) and is_title(label)
        ]
        for role in ROLES
    )
    return (sources[0], targets[0]) if len(sources) == len(targets) == 1 else None
