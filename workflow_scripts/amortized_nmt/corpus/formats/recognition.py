"""Which format a file has: the one that its settings give, or else that of its name and first lines."""

import re
from itertools import islice

from amortized_nmt.corpus.formats.document import Document
from amortized_nmt.corpus.formats.markup import root_name
from amortized_nmt.corpus.formats.rows import QUOTED_CELL
from amortized_nmt.corpus.formats.table import SEPARATORS
from amortized_nmt.corpus.languages import is_title
from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus_files import Format

_BY_SUFFIX: dict[str, Format] = {
    ".tsv": "tsv",
    ".tab": "tsv",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".tmx": "tmx",
    ".xlf": "xliff",
    ".xliff": "xliff",
    ".sdlxliff": "xliff",
    ".mqxliff": "xliff",
}
_BY_ROOT: dict[str | None, Format] = {
    "tmx": "tmx",
    "xliff": "xliff",
    "dataset": "wmt_xml",
    **dict.fromkeys(["mteval", "srcset", "refset", "tstset"], "sgml"),
}
_TELLING_LINES = 5  # fewer sentences may look like a table by chance
_OPENS_JSON = re.compile(r'\s*(?:\[\s*(?:["\[{]|$)|\{\s*$)')
_JSON_STRING = re.compile(r'\s*".*"\s*')
_MARKUP_SUFFIXES = (".xml", ".sgm", ".sgml")
_NOT_TEXT_SUFFIXES = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".parquet", ".arrow", ".zst", ".7z", ".rar")


def may_hold_both(document: Document) -> bool:
    """By its name alone."""
    return document.suffix in (*_BY_SUFFIX, ".xml")


def _is_named_as_markup(document: Document) -> bool:
    return document.suffix in _MARKUP_SUFFIXES or _BY_SUFFIX.get(document.suffix) in ("tmx", "xliff")


def format_of_markup(document: Document) -> Format | None:
    """If both its name and its first element say that it is markup."""
    return _BY_ROOT.get(root_name(document)) if _is_named_as_markup(document) else None


def format_alone(document: Document) -> Format:
    """Of a file that is given for both languages."""
    if given := document.settings.format:
        return given
    if document.suffix in _NOT_TEXT_SUFFIXES:
        raise UserError(f"{document.name}: {document.suffix} files cannot be read. Save it as TSV or CSV")
    if document.suffix in _MARKUP_SUFFIXES:
        if (root := root_name(document)) not in _BY_ROOT:
            raise document.mistake(1, "does not begin as TMX, XLIFF, or WMT's or IWSLT's markup does")
        return _BY_ROOT[root]
    return _BY_SUFFIX.get(document.suffix, "tsv")


def format_of_side(document: Document) -> Format:
    """Of a file that is given for one language. It is text unless its name and its content say otherwise."""
    if given := document.settings.format:
        return given
    named = _BY_SUFFIX.get(document.suffix)
    if _is_named_as_markup(document):
        if (root := root_name(document)) not in _BY_ROOT and _first_lines(document)[0].startswith("<?xml"):
            raise document.mistake(
                1, "is XML, but not WMT's or IWSLT's. To read its lines, set `format: text`"
            )
        return _BY_ROOT.get(root, "text")
    if document.file_name.startswith("train.tags."):
        return "iwslt_tags" if re.match(r"\s*<(url|doc)\b", _first_lines(document)[0]) else "text"
    if document.suffix == ".txt":
        lines = _first_lines(document)
        return "tsv" if len(lines) >= _TELLING_LINES and _all_have_tabs(lines) else "text"
    return named if named and _has_fields(document, named) else "text"


def _first_lines(document: Document) -> list[str]:
    return [line for line in islice(document.lines(), 20) if line.strip()] or [""]


def _has_fields(document: Document, named: Format) -> bool:
    lines = _first_lines(document)
    if named == "jsonl":
        if _OPENS_JSON.match(lines[0]) or all(map(_JSON_STRING.fullmatch, lines)):
            return True
        return all(re.fullmatch(r'\s*\{\s*".*\}\s*', line) for line in lines)
    separators = [each for each in SEPARATORS if 2 * sum(each in line for line in lines) > len(lines)]
    titles = (sum(is_title(cell.strip('"')) for cell in lines[0].split(each)) for each in separators)
    return max(titles, default=0) > 1 or _all_have_tabs(lines) or (named == "csv" and _are_cells(lines))


def _all_have_tabs(lines: list[str]) -> bool:
    return all("\t" in line.strip() for line in lines)


def _are_cells(lines: list[str]) -> bool:
    """Whether a CSV writer made them: it quotes each cell with a comma, and sets no space between cells."""
    if len(lines) < _TELLING_LINES:
        return False
    marked = [line for line in lines if "," in line]
    if marked and all(map(QUOTED_CELL.fullmatch, marked)):
        return True
    return any(all(re.search(f"[{separator}](?! )", line) for line in lines) for separator in ",;|")
