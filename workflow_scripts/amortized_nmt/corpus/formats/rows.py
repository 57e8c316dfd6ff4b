"""A table's lines as rows of cells. CSV has quoted cells; in TSV, a quotation mark is text."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from amortized_nmt.corpus.formats.document import Document
from amortized_nmt.corpus.text import MAX_LINE_CHARACTERS

QUOTED_CELL = re.compile(r'"(?:[^"]|"")+"')
_QUOTING_DOUBT = (
    "may have cells in quotation marks, as in CSV. Set `quoted` to true if so, or false if they are text"
)

Row = tuple[int, list[str]]
"""The line on which it begins, and its cells."""


class Dialect(NamedTuple):
    separator: str
    quoted: bool


def looks_quoted(lines: list[str], separator: str) -> bool:
    """Whether a CSV writer made this TSV: it quotes every cell, or those whose own marks it has doubled."""
    cells = [cell for line in lines for cell in line.split(separator) if cell]
    marked = [cell for cell in cells if '"' in cell and cell != '""']
    if not all(map(QUOTED_CELL.fullmatch, marked)):
        return False
    return any('""' in cell for cell in marked) or (len(lines) > 1 and len(marked) == len(cells) > 0)


def split_rows(lines: Iterable[str], dialect: Dialect, document: Document) -> Iterator[Row]:
    return (_quoted_rows if dialect.quoted else _bare_rows)(lines, dialect.separator, document)


def _bare_rows(lines: Iterable[str], separator: str, document: Document) -> Iterator[Row]:
    # One mark that no CSV writer would leave shows that all are text, unless a cell goes on in the next line.
    unsettled = watchful = document.settings.quoted is None
    for number, line in enumerate(lines, 1):
        cells = line.split(separator)
        if watchful and '"' in line:
            marked = [cell for cell in cells if '"' in cell]
            unsettled = unsettled and all(map(QUOTED_CELL.fullmatch, marked))
            broken = len(cells) == 1 and line.count('"') % 2 and '"' in (line[0], line[-1])
            if broken or (unsettled and any('""' in cell for cell in marked)):
                raise document.mistake(number, _QUOTING_DOUBT)
        yield number, cells


def _quoted_rows(lines: Iterable[str], separator: str, document: Document) -> Iterator[Row]:
    start, size = 1, 0

    def fed() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line) + 1) > MAX_LINE_CHARACTERS + 1:
                problem = f"a row is past the limit of {MAX_LINE_CHARACTERS:,} characters: is a quote open?"
                raise document.mistake(start, problem)
            yield line.replace("\r", "\0") + "\n"  # csv would end the row at a lone CR. No line has a NUL

    reader = csv.reader(fed(), delimiter=separator, strict=True, skipinitialspace=separator != " ")
    try:
        for cells in reader:
            yield start, [cell.replace("\0", "\r") for cell in cells]
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        problem = (
            f"a quoted cell is not closed properly ({error}). If the marks are text, set `quoted: false`"
        )
        raise document.mistake(start, problem) from None
