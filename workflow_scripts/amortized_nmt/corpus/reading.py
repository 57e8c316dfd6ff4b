"""A corpus's files, in any format, as pairs of lines."""

from collections.abc import Callable, Iterator
from pathlib import Path

from amortized_nmt.corpus.formats.document import Document, Record, Segment
from amortized_nmt.corpus.formats.json_lines import read_json_lines
from amortized_nmt.corpus.formats.plain import read_tags, read_text
from amortized_nmt.corpus.formats.recognition import format_alone, format_of_markup, format_of_side
from amortized_nmt.corpus.formats.sgml import read_sgml
from amortized_nmt.corpus.formats.table import read_csv, read_tsv
from amortized_nmt.corpus.formats.tmx import read_tmx
from amortized_nmt.corpus.formats.wmt_xml import read_wmt_xml
from amortized_nmt.corpus.formats.xliff import read_xliff
from amortized_nmt.corpus.languages import Languages
from amortized_nmt.corpus.members import Documents
from amortized_nmt.corpus.text import ENCODING_SETTING, Pair, aligned, as_line, read_pairs, writing_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress, log
from amortized_nmt.settings.corpus_files import CorpusFile, Format, Reading

ONE_LANGUAGE: dict[Format, Callable[[Document], Iterator[Segment]]] = {
    "text": read_text,
    "sgml": read_sgml,
    "iwslt_tags": read_tags,
}
_BOTH_LANGUAGES: dict[Format, Callable[[Document, Languages], Iterator[Record]]] = {
    "tsv": read_tsv,
    "csv": read_csv,
    "jsonl": read_json_lines,
    "tmx": read_tmx,
    "xliff": read_xliff,
    "wmt_xml": read_wmt_xml,
}
_FORMATS_WITH_OPTION = {
    "columns": tuple(_BOTH_LANGUAGES),
    **dict.fromkeys(["header", "separator", "quoted"], ("tsv", "csv")),
    "translator": ("wmt_xml",),
}


def read_corpus(reading: Reading, texts: list[Path]) -> None:
    progress = Progress("pairs", total=None)
    with writing_pairs(*texts) as write:
        for pair in read_split(reading):
            write(pair)
            progress.advance()


def read_split(reading: Reading, encoding_option: str = ENCODING_SETTING) -> Iterator[Pair]:
    """The pairs of each part in turn. A side that a record lacks is empty, so that cleaning counts it."""
    languages = Languages(reading.source, reading.target)
    documents = Documents(languages, reading.encoding, encoding_option)
    for part in map(documents.of_part, reading.parts):
        pairs = 0
        for pair in _paired(*part) if len(part) == 2 else _bilingual(part[0], languages):
            pairs += 1
            yield pair
        if not pairs:
            raise UserError(f"{part[0].name} has no sentences")


def read_two_files(paths: list[Path], encoding: str) -> Iterator[Pair]:
    """A source and a target file that have no settings of their own."""
    source, target = (Document(CorpusFile(path=str(path)), encoding, ENCODING_SETTING) for path in paths)
    if format_of_side(source) == format_of_side(target) == "text":
        return read_pairs(paths[0], paths[1], encoding)  # the same pairs, sooner
    return _paired(source, target)


def read_lines_or_segments(paths: list[Path], encoding: str, option: str) -> Iterator[Pair]:
    """For a command, which has no settings to overrule a guess: all but markup is a sentence a line."""

    def document(path: Path, kind: Format | None = None) -> Document:
        return Document(CorpusFile(path=str(path), format=kind), encoding, option)

    kinds = [format_of_markup(document(path)) or "text" for path in paths]
    for path, kind in zip(paths, kinds, strict=True):
        if kind not in ONE_LANGUAGE:
            raise UserError(f"{path} is {kind}, which holds both languages. Give each as a sentence a line")
    return _paired(*map(document, paths, kinds))


def read_monolingual(reading: Reading, side: int, encoding_option: str = ENCODING_SETTING) -> Iterator[str]:
    """The lines of each file in turn. `side` is 0 for the source language and 1 for the target."""
    documents = Documents(Languages(reading.source, reading.target), reading.encoding, encoding_option)
    for (file,) in reading.parts:
        document = documents.of_side(file, side)
        for segment in _segments(document, "Monolingual text is a sentence a line"):
            yield _line(segment.text, document, segment.line)


def _paired(source: Document, target: Document) -> Iterator[Pair]:
    advice = (
        "A list of two files is a source and a target. For two that each hold both languages, write "
        f"[[{source.settings.file_name}], [{target.settings.file_name}]], or repeat the option of `init`"
    )
    unit = "lines" if format_of_side(source) == "text" else "segments"
    for left, right in aligned(
        _segments(source, advice), _segments(target, advice), source.name, target.name, unit
    ):
        if left.identity != right.identity and left.identity and right.identity:
            problem = f"has {left.identity}, but line {right.line} of {target.name} has {right.identity}"
            raise source.mistake(left.line, f"{problem}: they must be aligned")
        yield _line(left.text, source, left.line), _line(right.text, target, right.line)


def _segments(document: Document, advice: str) -> Iterator[Segment]:
    if (kind := format_of_side(document)) not in ONE_LANGUAGE:
        raise UserError(
            f"{document.name} is given for one language, but reads as {kind}. {advice}. "
            "If each of its lines is a sentence, with no header or quoting, set `format: text`, "
            "which in `init` is --format text"
        )
    _refuse_idle_options(document, kind)
    return ONE_LANGUAGE[kind](document)


def _bilingual(document: Document, languages: Languages) -> Iterator[Pair]:
    if (kind := format_alone(document)) not in _BOTH_LANGUAGES:
        raise UserError(f"{document.name} holds one language: give the source and the target file as a pair")
    _refuse_idle_options(document, kind)
    if columns := document.settings.columns:
        languages = Languages(str(columns[0]), str(columns[1]), exact=True)
    incomplete = first_incomplete = 0
    for number, source, target in _BOTH_LANGUAGES[kind](document, languages):
        if source is None or target is None:
            incomplete, first_incomplete = incomplete + 1, first_incomplete or number
        yield _line(source or "", document, number), _line(target or "", document, number)
    if incomplete:
        log.warning(
            f"warning: {document.name}: a language is missing in {incomplete:,} of its records, first on "
            f"line {first_incomplete}. That side is read as empty"
        )


def _refuse_idle_options(document: Document, kind: Format) -> None:
    for option in document.settings.options:
        if kind not in _FORMATS_WITH_OPTION.get(option, (kind,)):
            raise UserError(f"{document.name} is read as {kind}, which has no `{option}`")


def _line(field: str, document: Document, number: int) -> str:
    line = as_line(field, document.name, number)
    for old, new in document.settings.replace.items():
        line = as_line(line.replace(old, new), document.name, number)
    return line
