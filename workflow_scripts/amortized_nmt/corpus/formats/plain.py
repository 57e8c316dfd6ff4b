"""A sentence a line: bare, or among the lines of metadata in IWSLT's train.tags files."""

import re
from collections.abc import Iterator

from amortized_nmt.corpus.formats.document import Document, Segment

_METADATA = re.compile(r"\s*</?(url|talkid|keywords|speaker|reviewer|translator|doc)(?:\s[^<>]*)?/?>")
_HEADING = re.compile(r"\s*<(title|description)>(.*)</\1>\s*", re.DOTALL)


def read_text(document: Document) -> Iterator[Segment]:
    return (Segment(number, line) for number, line in enumerate(document.lines(), 1))


def read_tags(document: Document) -> Iterator[Segment]:
    """Titles and descriptions are kept, as in the standard recipe. A talk's id shows that two files agree."""
    talk = "no talk"
    for number, line in enumerate(document.lines(), 1):
        if metadata := _METADATA.match(line):
            if metadata[1] == "talkid":
                talk = f"talk {re.sub('<[^>]*>', '', line).strip()}"
        else:
            heading = _HEADING.fullmatch(line)
            yield Segment(number, heading[2] if heading else line, talk)
