"""One language in <seg> elements: WMT's SGML, which is not valid XML, and IWSLT's XML."""

import re
import sys
from collections.abc import Iterator
from html.parser import HTMLParser

from amortized_nmt.corpus.formats.document import Document, Segment
from amortized_nmt.corpus.formats.markup import NO_ENTITIES
from amortized_nmt.corpus.text import MAX_LINE_CHARACTERS

_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
# Not html.unescape, which would also rewrite the "&copy" of "cut&copy".
_ESCAPE = re.compile(
    rf"&({'|'.join(_ENTITIES)});|&#(\d{{1,7}});|&#x([\da-fA-F]{{1,6}});|<!\[CDATA\[(.*?)\]\]>", re.DOTALL
)
_SETS = ("srcset", "refset", "tstset")


def read_sgml(document: Document) -> Iterator[Segment]:
    parser, waiting, number = _SegmentParser(document), 0, 0
    for number, line in enumerate(document.lines(), 1):
        if "<!ENTITY" in line and not parser.has_begun:
            raise document.mistake(number, NO_ENTITIES)
        try:
            parser.feed(f"{line}\n")
        except AssertionError:  # how html.parser refuses a declaration
            raise document.mistake(number, "has markup that is neither SGML nor XML") from None
        waiting = 0 if parser.segments else waiting + len(line) + 1
        if waiting > MAX_LINE_CHARACTERS:
            raise document.mistake(
                number, f"no <seg> ends within the limit of {MAX_LINE_CHARACTERS:,} characters"
            )
        yield from parser.segments
        parser.segments.clear()
    if parser.opened_on or parser.open_sets:
        raise document.mistake(
            parser.opened_on or number, "an element is never closed: is the file cut short?"
        )


class _SegmentParser(HTMLParser):
    # So that a typed <unk> or <script> is text.
    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.segments: list[Segment] = []
        self.has_begun, self.open_sets, self.opened_on = False, 0, 0
        self._document, self._doc_id, self._identity, self._text = document, "", "", ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.has_begun = True
        self.open_sets += tag in _SETS
        if tag == "doc":
            self._doc_id = dict(attrs).get("docid") or ""
        elif tag == "seg":
            self.opened_on, self._text = self.getpos()[0], ""
            self._identity = f"segment {dict(attrs).get('id')} of document {self._doc_id}"

    def handle_data(self, data: str) -> None:
        if self.opened_on:
            self._text += data

    def handle_endtag(self, tag: str) -> None:
        self.open_sets -= tag in _SETS
        if tag != "seg":
            return
        if not self.opened_on:
            raise self._document.mistake(self.getpos()[0], "has a </seg> without its <seg>")
        if re.search(r"<seg\s+id\b", self._text, re.IGNORECASE):
            raise self._document.mistake(self.opened_on, "a <seg> is not closed before the next one")
        text = _ESCAPE.sub(_unescaped, self._text.strip(" \t\r\n"))
        self.segments.append(Segment(self.opened_on, text, self._identity))
        self.opened_on = 0


def _unescaped(escape: re.Match[str]) -> str:
    name, decimal, hexadecimal, verbatim = escape.groups()
    if not decimal and not hexadecimal:
        return _ENTITIES[name] if name else verbatim
    code = int(decimal) if decimal else int(hexadecimal, 16)
    return chr(code) if code <= sys.maxunicode else escape[0]
