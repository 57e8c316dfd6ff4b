"""XLIFF 1.2, whose <trans-unit> is a pair or several, and XLIFF 2, whose <segment> is one."""

from collections.abc import Iterator

from amortized_nmt.corpus.formats.document import Document, Record
from amortized_nmt.corpus.formats.markup import XML_LANG, Element, Units, elements
from amortized_nmt.corpus.languages import Languages
from amortized_nmt.progress import log

# A target in such a state is a copy of its source, or a stub.
_UNTRANSLATED = {"new", "needs-translation"}
_DECLARATIONS = (("source-language", "srcLang"), ("target-language", "trgLang"))


def read_xliff(document: Document, languages: Languages) -> Iterator[Record]:
    units, warned = Units(document, languages), False
    for unit in elements(document, "trans-unit", "segment"):
        source, target = unit.find("{*}source"), unit.find("{*}target")
        labels = [_language(unit, *each) for each in zip((source, target), _DECLARATIONS, strict=True)]
        if target is not None and not labels[1]:  # version 1.2 lets a file leave it out
            labels[1] = languages.names[languages.names_side(labels[0], 0)]
            if not warned:
                log.warning(
                    f"warning: {document.name} names no target language, so it is taken for {labels[1]}"
                )
            warned = True
        if target is not None and _is_a_stub(unit, target):
            target = None
        for versions in _sentences(unit.find("{*}seg-source"), target) or [[source, target]]:
            yield units.record(unit.sourceline, tuple(labels), versions)
    units.require_both()


def _is_a_stub(unit: Element, target: Element) -> bool:
    flags = (each.get("translate") for each in (unit, *unit.iterancestors()))
    # Version 2's first state is also its default, so it marks a stub only if the target is the source again.
    copied = unit.get("state") == "initial" and list(target.itertext()) == list(
        unit.find("{*}source").itertext()
    )
    return target.get("state") in _UNTRANSLATED or next(filter(None, flags), "yes") == "no" or copied


def _language(unit: Element, side: Element | None, attributes: tuple[str, str]) -> str:
    if side is not None and (own := side.get(XML_LANG)):
        return own
    declared = (
        holder.get(name) for holder in unit.iterancestors("{*}file", "{*}xliff") for name in attributes
    )
    return next(filter(None, declared), "")


def _sentences(segmented: Element | None, target: Element | None) -> list[list[Element | None]]:
    """The pairs of a unit that a tool has split into sentences on both sides."""
    if segmented is None or target is None:
        return []
    sources, targets = (
        {mark.get("mid"): mark for mark in side.iter("{*}mrk") if mark.get("mtype") == "seg"}
        for side in (segmented, target)
    )
    return [[sources.get(key), targets.get(key)] for key in sources | targets] if targets else []
