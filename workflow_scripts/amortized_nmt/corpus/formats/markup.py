"""XML, an element at a time and within limits, for the formats that are built on it."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lxml import etree

from amortized_nmt.corpus.formats.document import Document, Record
from amortized_nmt.corpus.languages import Languages
from amortized_nmt.corpus.text import SIGNS_OF_DAMAGE, encoding_advice
from amortized_nmt.errors import UserError

MAX_DEPTH = 256  # libxml2's own
MAX_UNIT_BYTES = 5_000_000
NO_ENTITIES = "declares entities, which can expand without bound: the limit is none. Write out their text"
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

_CHUNK_BYTES = 1 << 16
# These hold the formatting codes of the original file, and are no part of the sentence.
_CODES = {"bpt", "ept"}
_PLACEHOLDERS = {"ph", "x", "it", "ut"}
_GAP = "\0"

Element = Any


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def root_name(document: Document) -> str | None:
    """Of the first element, or None if the file does not begin as markup."""
    parser = _parser(document, events=["start"], recover=True)
    with suppress(etree.XMLSyntaxError):
        parser.feed(next(_chunks(document), b"").lstrip())
    for _, root in parser.read_events():
        _refuse_entities(root, document)
        return local_name(root).lower()
    return None


def elements(document: Document, *names: str) -> Iterator[Element]:
    """Each complete element with one of the names, in any namespace. Asking for the next frees it."""
    root_name(document)
    parser = _parser(document, tag=[f"{{*}}{name}" for name in names])
    waiting, line, checked = 0, 1, False
    try:
        for chunk in _chunks(document):
            parser.feed(chunk)
            # lxml lets an unknown entity pass, and would take the next chunk for a new file.
            for problem in parser.feed_error_log.filter_from_errors():
                raise document.mistake(problem.line, _explained(problem.message, document))
            waiting += len(chunk)
            for _, element in parser.read_events():
                if not checked:  # a long prologue hides its entities from root_name
                    _refuse_entities(element, document)
                waiting, line, checked = 0, element.sourceline, True
                yield element
                _free(element)
            if waiting > MAX_UNIT_BYTES:
                problem = f"no further <{names[0]}> ends within the limit of {MAX_UNIT_BYTES:,} bytes"
                raise document.mistake(line, problem)
        parser.close()
    except etree.XMLSyntaxError as error:
        raise document.mistake(max(error.lineno or 1, 1), _explained(error.msg, document)) from None


def _is_declared(document: Document) -> bool:
    """XML names its own encoding, and so only a setting other than the default overrules it."""
    return document.settings.encoding is None and codecs.lookup(document.encoding).name == "utf-8"


def _parser(document: Document, **options: Any) -> Any:
    return etree.XMLPullParser(
        encoding=None if _is_declared(document) else "utf-8",
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
        **options,
    )


def _chunks(document: Document) -> Iterator[bytes]:
    with document.open() as stream:
        chunks = iter(lambda: stream.read(_CHUNK_BYTES), b"")
        try:
            if _is_declared(document):
                yield from chunks
            else:  # bad bytes pass through, for the parser to name their line
                for text in codecs.iterdecode(chunks, document.encoding, "surrogateescape"):
                    yield text.encode(errors="surrogatepass")
        except UnicodeError:
            raise UserError(
                f"{document.name} {encoding_advice(document.encoding, document.encoding_option)}"
            ) from None
        except SIGNS_OF_DAMAGE as error:
            raise UserError(f"{document.name} is damaged or cut short: {error}") from None


def _explained(message: str, document: Document) -> str:
    if re.search("encoding|UTF-8", message):
        return encoding_advice(document.encoding, document.encoding_option)
    if "depth" in message:
        return f"elements are nested past the limit of {MAX_DEPTH}"
    return NO_ENTITIES if "amplification" in message else f"is not valid XML: {message}"


def _refuse_entities(element: Element, document: Document) -> None:
    declarations = element.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise document.mistake(1, NO_ENTITIES)


def _free(element: Element) -> None:
    element.clear(keep_tail=True)
    while (parent := element.getparent()) is not None:
        while element.getprevious() is not None:
            del parent[0]
        element = parent


def text_of(element: Element | None, document: Document) -> str | None:
    """The sentence without inline markup. A placeholder, such as a line break, keeps two words apart."""
    if element is None:
        return None
    if not len(element):
        return element.text or ""
    text = re.sub(rf"(?<=[\w.,;:!?]){_GAP}+(?=\w)| {_GAP}+ ", " ", "".join(_pieces(element, document)))
    return text.replace(_GAP, "")


def _pieces(element: Element, document: Document) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag is etree.Entity:
            raise document.mistake(element.sourceline, f"XML has no entity {child.text}: write the character")
        name = local_name(child)
        if name in _PLACEHOLDERS:
            yield _GAP
        elif name == "cp":  # XLIFF 2's way to write a character that XML forbids
            try:
                yield chr(int(child.get("hex", ""), 16))
            except (ValueError, OverflowError):
                raise document.mistake(child.sourceline, "a <cp> names no character") from None
        elif name not in _CODES and not _is_deleted(child):
            yield from _pieces(child, document)
        yield child.tail or ""


def _is_deleted(element: Element) -> bool:
    """Whether it is a tracked deletion, of Trados or of memoQ."""
    kind, change = element.get("mtype"), (value for key, value in element.items() if key.endswith("}tctype"))
    return kind == "x-sdl-deleted" or (kind == "x-mq-tc" and "del" in change)


class Units:
    """Picks the study's languages from each of a file's units, and remembers which others it met."""

    def __init__(self, document: Document, languages: Languages) -> None:
        self._document, self._languages = document, languages
        self._met: set[str] = set()
        self._found_both = False

    def record(self, line: int, labels: tuple[str, ...], versions: list[Element | None]) -> Record:
        source, target = self._languages.find(labels, self._document.name, line)
        if source is not None and target is not None:
            self._found_both = True
        elif len(self._met) < 50:
            self._met.update(labels)
        return Record(
            line,
            None if source is None else text_of(versions[source], self._document),
            None if target is None else text_of(versions[target], self._document),
        )

    def require_both(self) -> None:
        if not self._found_both:
            raise UserError(
                f"{self._document.name} has no unit in both {self._languages}. Its languages are: "
                f"{', '.join(sorted(self._met - {''})) or 'none'}. To use two of them, name them as `columns`"
            )
