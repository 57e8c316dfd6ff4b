"""JSON Lines: an object a line, with a key for each language, at the top or under "translation"."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from amortized_nmt.corpus.formats.document import Document, Record
from amortized_nmt.corpus.formats.unnamed import assumed_order, holds_no_sentences, stated_pair
from amortized_nmt.corpus.languages import Languages, Places, find_roles
from amortized_nmt.corpus.text import array_advice
from amortized_nmt.errors import UserError

_SAMPLE_LINES = 200
_LANGUAGE_KEY = re.compile(r"(.+?)[ _]?lang(?:uage)?", re.IGNORECASE)
_SAY_WHICH = "Name the source's and the target's key as `columns`"


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(items)) < len(items):
        raise ValueError("a key appears twice")
    return fields


# A sentence such as 1.0 stays as it is spelt. NaN is how pandas writes a missing one.
_DECODER = json.JSONDecoder(
    parse_float=str,
    parse_int=str,
    parse_constant=lambda _: None,
    object_pairs_hook=_without_repeats,
    strict=False,
)


def read_json_lines(document: Document, languages: Languages) -> Iterator[Record]:
    records = _records(document, languages)
    sample = list(islice(records, _SAMPLE_LINES))
    for side, name in enumerate(languages.names):  # "id" and "no" are languages too
        values = [each for record in sample if (each := (record.source, record.target)[side])]
        if not document.settings.columns and holds_no_sentences(values):
            raise document.mistake(1, f"the key for {name} holds numbers or addresses. {_SAY_WHICH}")
    yield from sample
    yield from records


def _records(document: Document, languages: Languages) -> Iterator[Record]:
    order: tuple[int, int] | None = None
    found_both, first_keys = False, ""
    for number, line in enumerate(document.lines_of_records(), 1):
        if not line.strip():
            yield Record(number, "", "")
            continue
        fields = _fields(line, number, document)
        keys = tuple(fields)
        first_keys = first_keys or ", ".join(keys)
        places: Places = languages.find(keys, document.name, number)
        if places == (None, None) and not document.settings.columns and (roles := find_roles(keys)):
            if stated := _stated_languages(fields, languages):
                sides = languages.find(stated, document.name, number)
            else:
                example = [fields[keys[role]] for role in roles]
                sides = order = order or assumed_order(document, languages, example)
            places = (
                None if sides[0] is None else roles[sides[0]],
                None if sides[1] is None else roles[sides[1]],
            )
        found_both = found_both or None not in places
        source, target = (None if place is None else fields[keys[place]] for place in places)
        if not isinstance(source, str | None) or not isinstance(target, str | None):
            raise document.mistake(number, f"the values for {languages} should be strings")
        yield Record(number, source, target)
    if not found_both:
        raise UserError(
            f"{document.name} has no line with both {languages}. The first has: {first_keys or 'none'}. "
            + _SAY_WHICH
        )


def _stated_languages(fields: dict[str, Any], languages: Languages) -> tuple[str, ...]:
    """The values of such keys as `source_lang` and `target_lang`, or of `lp`."""
    stated = {
        found[1]: str(value) for key, value in fields.items() if (found := _LANGUAGE_KEY.fullmatch(key))
    }
    apart = tuple(list(stated.values())[role] for role in find_roles(list(stated)) or ())
    return apart or next(filter(None, (stated_pair(*each, languages) for each in fields.items())), ())


def _fields(line: str, number: int, document: Document) -> dict[str, Any]:
    try:
        value = _DECODER.decode(line)
    except RecursionError:
        raise document.mistake(number, "is nested past the limit of Python's JSON reader") from None
    except ValueError as error:
        value = getattr(error, "msg", str(error))
    else:
        if isinstance(value, dict):
            return value["translation"] if isinstance(value.get("translation"), dict) else value
        value = "this is no object"
    raise document.mistake(
        number, f"JSON Lines has one whole object on each line ({value}){array_advice(line)}"
    )
