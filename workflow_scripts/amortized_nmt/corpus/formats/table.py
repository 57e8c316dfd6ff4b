"""TSV and CSV. The first lines decide the separator, the header and the columns; a doubt is an error."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple

from amortized_nmt.corpus.formats.document import Document, Record
from amortized_nmt.corpus.formats.rows import Dialect, Row, looks_quoted, split_rows
from amortized_nmt.corpus.formats.unnamed import (
    NUMBER_OR_ADDRESS,
    assumed_order,
    holds_no_sentences,
    stated_pair,
)
from amortized_nmt.corpus.languages import Languages, find_roles, is_title
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log

SEPARATORS = ("\t", ",", ";", "|")
_SAMPLE_LINES, _HEADER_WITHIN_ROWS, _TITLE_WORDS = 200, 10, 4
_CREDIT = re.compile(r"CC[- ]?(?:BY|0)|Attribution:|©")
_SAY_WHICH = "Give the source's and the target's as `columns`, by title or by number from 1"


class _Layout(NamedTuple):
    dialect: Dialect
    header: Row | None
    columns: tuple[int, int]
    width: int | None  # a row with more cells has a separator in a sentence
    pair_column: int | None = None  # it gives each row's own direction


def read_tsv(document: Document, languages: Languages) -> Iterator[Record]:
    return _read_table(document, languages, is_csv=False)


def read_csv(document: Document, languages: Languages) -> Iterator[Record]:
    return _read_table(document, languages, is_csv=True)


def _read_table(document: Document, languages: Languages, is_csv: bool) -> Iterator[Record]:
    lines = document.lines_of_records()
    sample = list(islice(lines, _SAMPLE_LINES))
    if not sample:
        return
    samples = {
        dialect: _sampled(sample, dialect, document) for dialect in _dialects(document, sample, is_csv)
    }
    layout = _by_titles(document, languages, samples) or _by_position(document, languages, samples)
    if layout.dialect == Dialect("\t", quoted=True) and document.settings.quoted is None:
        log.warning(
            f"note: {document.name} has cells in quotation marks, as in CSV; if not, set `quoted: false`"
        )
    (header_line, titles), (source, target) = layout.header or (0, None), layout.columns
    usual_width = median_high([len(cells) for _, cells in samples[layout.dialect]] or [0])
    for number, cells in split_rows(chain(sample, lines), layout.dialect, document):
        if number <= header_line or cells == titles:
            if number != header_line and any(cells):
                log.warning(
                    f"note: {document.name}, line {number}, is skipped as a title or a repeated header"
                )
            continue
        if titles and cells[:1] and cells[0] in titles and sorted(cells) == sorted(titles):
            raise document.mistake(number, "is the header in another order. Give each table as its own file")
        if layout.width and len(cells) > layout.width and _has_surplus(cells, layout, usual_width):
            raise document.mistake(
                number,
                f"has {len(cells)} cells, not {layout.width}. Is {layout.dialect.separator!r} in a "
                "sentence? To ignore further cells, give `columns` by number",
            )
        if titles and layout.pair_column is not None and any(cells):
            stated = stated_pair(titles[layout.pair_column], _cell(cells, layout.pair_column), languages)
            if not stated:
                raise document.mistake(number, f"has no pair of languages in column {layout.pair_column + 1}")
            own = _cell(cells, source), _cell(cells, target)
            sides = languages.find(stated, document.name, number)
            yield Record(number, *(None if side is None else own[side] for side in sides))
        elif len(cells) > max(source, target):
            yield Record(number, cells[source], cells[target])
        elif any(cells):
            yield Record(number, _cell(cells, source), _cell(cells, target))
        else:
            yield Record(number, "", "")


def _cell(cells: list[str], column: int) -> str | None:
    return cells[column] if column < len(cells) else None


def _dialects(document: Document, sample: list[str], is_csv: bool) -> Iterator[Dialect]:
    settings = document.settings
    for separator in [settings.separator] if settings.separator else SEPARATORS:
        quoted = settings.quoted
        if quoted is None:
            usual = separator in (",", ";") or (is_csv and separator != "\t")
            quoted = len(separator) == 1 and (usual or looks_quoted(sample, separator))
        elif quoted and len(separator) > 1:
            raise UserError(f"{document.name}: `quoted` needs a separator of one character")
        yield Dialect(separator, quoted)


def _sampled(sample: list[str], dialect: Dialect, document: Document) -> list[Row]:
    """The rows with any text. The sample may end within a cell, and a real fault is met again later."""
    rows: list[Row] = []
    with suppress(UserError):
        for row in split_rows(sample, dialect, document):
            if any(map(str.strip, row[1])):
                rows.append(row)
    return rows


def _by_titles(document: Document, languages: Languages, samples: dict[Dialect, list[Row]]) -> _Layout | None:
    settings = document.settings
    if settings.header is False or _numbered_columns(document):
        return None
    for dialect, rows in samples.items():
        for index, (number, cells) in enumerate(rows[:_HEADER_WITHIN_ROWS]):
            if not all(any(languages.names_side(cell, side) for cell in cells) for side in (0, 1)):
                continue
            if len(_code_columns(rows[index:], languages)) > 1:
                break
            source, target = languages.find(tuple(cells), document.name, number)
            if source is not None and target is not None:
                if settings.header is None and any(
                    all(each) and len(each) == len(cells) for _, each in rows[:index]
                ):
                    raise document.mistake(
                        number, "may be a header, but full rows come before it. Set `header` to true or false"
                    )
                if not settings.columns:  # "id" and "no" are languages too
                    _require_sentences(document, rows[index + 1 :], (source, target))
                return _Layout(dialect, (number, cells), (source, target), len(cells))
    return None


def _by_position(document: Document, languages: Languages, samples: dict[Dialect, list[Row]]) -> _Layout:
    dialect = _regular_dialect(document, samples)
    rows, settings = samples[dialect], document.settings
    (number, first), width = rows[0], _usual_width(rows)[0]
    shown = ", ".join(repr(cell[:30]) for cell in first[:20])
    codes = _code_columns(rows, languages)
    cells = [cell for column, cell in enumerate(first) if column not in codes]
    titled = sum(map(is_title, cells)) > 1 or any(_names_either(cell, languages) for cell in cells)
    if columns := _numbered_columns(document):
        if max(columns) >= max(len(cells) for _, cells in rows):
            raise document.mistake(number, f"there is no column {max(columns) + 1}")
        if titled and settings.header is None:
            raise document.mistake(number, f"{shown} may be a header. Set `header` to true or false")
        return _Layout(dialect, rows[0] if settings.header else None, columns, None)
    if len(codes) > 1:
        raise document.mistake(
            number, f"columns {codes[0] + 1} and {codes[1] + 1} hold the codes of languages. {_SAY_WHICH}"
        )
    in_plural = sum(is_title(cell.removesuffix("s")) for cell in set(cells) if len(cell) > 4) > 1
    titled = titled or in_plural or _mention_both(cells, languages)
    roles = None if settings.header is False else find_roles(first)
    if settings.columns or (not roles and (titled if settings.header is None else settings.header)):
        if_text = ". If that row is text, set `header: false`" * (
            not settings.columns and not settings.header
        )
        raise document.mistake(
            number, f"found no columns for {languages} among {shown}. {_SAY_WHICH}{if_text}"
        )
    if settings.header is None and sum(map(bool, first)) < 2:
        raise document.mistake(
            number, f"{shown} may be a title. Remove it, or set `header: false` if it is text"
        )
    body = rows[1:] if roles else rows
    for column in () if roles else range(2, width):
        if not _is_aside([cells[column] for _, cells in rows if column < len(cells)]):
            raise document.mistake(
                number, f"has {width} columns of text and no header: {shown}. {_SAY_WHICH}"
            )
    places = roles or (0, 1)
    _require_sentences(document, body, places)
    example = next((cells for _, cells in body if len(cells) > max(places)), first)
    for column, (title, cell) in enumerate(zip(first, example, strict=False) if roles else ()):
        if stated_pair(title, cell, languages):
            return _Layout(dialect, rows[0], places, width, column)
    order = assumed_order(document, languages, [example[place] for place in places])
    return _Layout(dialect, rows[0] if roles else None, (places[order[0]], places[order[1]]), width)


def _names_either(cell: str, languages: Languages) -> bool:
    return any(languages.names_side(cell, side) for side in (0, 1))


def _mention_both(cells: list[str], languages: Languages) -> bool:
    """As "lang_en" and "German words/sentences" do: each in a short cell, which ends no sentence."""
    words = {cell: set(re.findall(r"[^\W_]+", cell)) for cell in cells if not cell.endswith((".", "?", "!"))}

    def may_be_a_name(word: str, cell: str) -> bool:
        """Codes such as "de" and "no" are words too, so they must stand out."""
        rest_recurs = any(words[cell] - {word} < own for other, own in words.items() if other != cell)
        is_marked = (word.isupper() and not cell.isupper()) or f"({word})" in cell
        return len(word) > 3 or " " not in cell or is_marked or rest_recurs

    mentions = [
        {
            side
            for side in (0, 1)
            for word in own
            if languages.names_side(word, side) and may_be_a_name(word, cell)
        }
        for cell, own in words.items()
        if len(own) <= _TITLE_WORDS
    ]
    return {0} in mentions and {1} in mentions


def _is_code(cell: str, languages: Languages) -> bool:
    """Such a word as "No" or "Ja" may be a sentence."""
    return cell[:1].islower() and (is_title(cell) or _names_either(cell, languages))


def _code_columns(rows: list[Row], languages: Languages) -> list[int]:
    """Those that name a language in most rows after the first, as in Tatoeba's `deu, eng, Ja, Yes`."""
    body = [cells for _, cells in rows[1:] if cells != rows[0][1]]
    counts = Counter(
        column for cells in body for column, cell in enumerate(cells) if _is_code(cell, languages)
    )
    return sorted(column for column, count in counts.items() if 2 * count > len(body))


def _numbered_columns(document: Document) -> tuple[int, int] | None:
    match document.settings.columns:
        case [int(source), int(target)]:
            return source - 1, target - 1
    return None


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells beyond one, and the share of rows that have more than one."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return (widths.most_common(1)[0][0], widths.total() / len(rows)) if widths else (1, 0)


def _regular_dialect(document: Document, samples: dict[Dialect, list[Row]]) -> Dialect:
    """Without a header, the separator is the one that nearly every row has. Sentences seldom have a TAB."""
    fitting, nearly_all = [], 0.8 * max(map(len, samples.values()))
    for dialect, rows in samples.items():
        width, share = _usual_width(rows)
        if share >= 0.5 and (dialect.separator == "\t" or len(samples) == 1):
            return dialect
        if width > 1 and sum(len(cells) == width for _, cells in rows) >= nearly_all:
            fitting.append(dialect)
    # In a file that is not called a table, commas are more likely those of sentences in one language.
    if len(fitting) == 1 and (document.settings.format or document.suffix in (".csv", ".tsv")):
        return fitting[0]
    raise UserError(
        f"{document.name}, line 1: cannot tell what separates two languages in it. If it holds both, set "
        "`separator`; if it holds one, give the source and the target file as a pair"
    )


def _has_surplus(cells: list[str], layout: _Layout, usual_width: int) -> bool:
    """Credits are none. Nor is a stray last separator, unless it is a comma that few rows have."""
    beyond = [cell for cell in cells[layout.width :] if cell.strip()]
    if not beyond:
        return layout.dialect.separator == "," and len(cells) > usual_width
    return not all(map(_CREDIT.search, beyond))


def _is_aside(cells: list[str]) -> bool:
    """Whether further cells are scores, addresses or credits, and so no translation."""
    alike = len(cells) > 2 and len({cell[:8] for cell in cells}) == 1
    return alike or all(NUMBER_OR_ADDRESS.fullmatch(cell) or _CREDIT.search(cell) for cell in cells)


def _require_sentences(document: Document, rows: list[Row], columns: tuple[int, int]) -> None:
    for column in columns:
        cells = [cells[column] for _, cells in rows if column < len(cells) and cells[column]]
        if holds_no_sentences(cells):
            raise document.mistake(
                rows[0][0], f"column {column + 1} holds numbers or addresses. {_SAY_WHICH}"
            )
