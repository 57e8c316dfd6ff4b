"""Two columns that may not be what they seem: their order, and whether they hold sentences."""

import re
from collections.abc import Sequence

from amortized_nmt.corpus.formats.document import Document
from amortized_nmt.corpus.languages import Languages, find_roles, may_name_two_languages
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log

NUMBER_OR_ADDRESS = re.compile(r"[\W\d]*|https?://\S+")
_PAIR_TITLE = re.compile(r"lp|(?:lang(?:uage)?[ _-]?)?pair|direction", re.IGNORECASE)
_CODE = r"[a-z]{2,3}(?:[-_](?:[A-Z]{2}|[A-Z][a-z]{3}|419))*"
_PAIR = re.compile(rf"({_CODE})[-_2]({_CODE})|([A-Z]{{2,3}})-([A-Z]{{2,3}})")


def holds_no_sentences(cells: Sequence[str]) -> bool:
    """Of a column's first cells that are not empty."""
    return len(cells) > 2 and all(map(NUMBER_OR_ADDRESS.fullmatch, cells))


def assumed_order(document: Document, languages: Languages, example: Sequence[object]) -> tuple[int, int]:
    """That of the file's name, or else source first. The user is shown what this makes of one pair."""
    name = document.file_name
    order = languages.order_in(name)
    # Tatoeba's deu.txt begins with the English, and fr-en.tsv is another corpus than de-en.tsv.
    if order is None and (
        languages.side_of_file(name) is not None
        or may_name_two_languages(name)
        or languages.may_be_reversed_in(name)
    ):
        raise UserError(
            f"{document.name}: neither its columns nor its name give the order of {languages}. "
            "Give the source's and the target's as `columns`, such as [2, 1]"
        )
    order = order or (0, 1)
    shown = " and ".join(
        f"{str(example[place])[:60]!r} as {language}"
        for place, language in zip(order, languages.names, strict=True)
    )
    log.warning(f"note: {document.name} does not name its languages. Reading {shown}; if not, set `columns`")
    return order


def stated_pair(title: str, value: object, languages: Languages) -> tuple[str, ...]:
    """The (en, de_DE) of a record's `lp` of en-de_DE. It says nothing to a study from `src` to `tgt`."""
    found = isinstance(value, str) and _PAIR_TITLE.fullmatch(title.strip()) and _PAIR.fullmatch(value.strip())
    return tuple(filter(None, found.groups())) if found and not find_roles(languages.names) else ()
