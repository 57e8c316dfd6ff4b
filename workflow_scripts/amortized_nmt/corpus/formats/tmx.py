"""TMX: translation units, each with a variant for any number of languages."""

from collections.abc import Iterator

from amortized_nmt.corpus.formats.document import Document, Record
from amortized_nmt.corpus.formats.markup import XML_LANG, Units, elements
from amortized_nmt.corpus.languages import Languages


def read_tmx(document: Document, languages: Languages) -> Iterator[Record]:
    units = Units(document, languages)
    for unit in elements(document, "tu"):
        # A <seg>'s parent is its <tuv>. Before version 1.3, the attribute was plain `lang`.
        segments = list(unit.iter("{*}seg"))
        variants = [segment.getparent() for segment in segments]
        labels = tuple(variant.get(XML_LANG) or variant.get("lang", "") for variant in variants)
        yield units.record(unit.sourceline, labels, segments)
    units.require_both()
