"""Two columns that may not be what they seem: their order, and whether they hold sentences."""

import re
from collections.abc import Sequence
from functools import lru_cache

from amortized_nmt.corpus.formats.document import Document
from amortized_nmt.corpus.languages import Languages, language_pairs_in, may_name_two_languages
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log

NUMBER_OR_ADDRESS = re.compile(r"[\W\d]*|https?://\S+")
_PAIR_TITLE = re.compile(r"lp|(?:lang(?:uage)?[ _-]?)?pair|direction", re.IGNORECASE)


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


def stated_pair(title: str, value: object) -> tuple[str, ...]:
    """The (en, de) of a record's `lp` of en-de, as WMT's metrics data has it."""
    return _pair_in(value) if isinstance(value, str) and _PAIR_TITLE.fullmatch(title.strip()) else ()


@lru_cache(maxsize=1024)
def _pair_in(value: str) -> tuple[str, ...]:
    pairs = language_pairs_in(f"{value}.txt")
    return pairs[0] if len(pairs) == 1 else ()
