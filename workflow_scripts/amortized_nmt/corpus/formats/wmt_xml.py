"""WMT's test sets since 2021: documents with a source, references and systems' outputs in one file."""

from collections.abc import Iterator

from amortized_nmt.corpus.formats.document import Document, Record
from amortized_nmt.corpus.formats.markup import Element, Units, elements
from amortized_nmt.corpus.languages import Languages
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log


def read_wmt_xml(document: Document, languages: Languages) -> Iterator[Record]:
    """Test suites and segments without a reference are no part of the test set, as in sacrebleu."""
    units, chosen, left_out = Units(document, languages), document.settings.translator, 0
    translators: set[str] = set()
    for doc in elements(document, "doc"):
        if (source := doc.find("{*}src")) is None:
            raise document.mistake(doc.sourceline, "a <doc> has no <src>")
        references = [] if "testsuite" in doc.attrib else doc.findall("{*}ref")
        if len({each.get("lang") for each in references}) > 1:
            references = [
                each
                for each in references
                if any(languages.names_side(each.get("lang", ""), side) for side in (0, 1))
            ]
        translators.update(each.get("translator", "") for each in references)
        references = [each for each in references if chosen in (None, each.get("translator"))]
        if len(references) > 1:
            problem = f"has references by {', '.join(sorted(translators))}. Choose one as `translator`"
            raise document.mistake(doc.sourceline, problem)
        translations = _segments(references[0], document) if references else {}
        for number, segment in _segments(source, document).items():
            translation = translations.pop(number, None)
            if translation is None or not "".join(translation.itertext()):
                left_out += 1
                continue
            labels = source.get("lang", ""), references[0].get("lang", "")
            yield units.record(segment.sourceline, labels, [segment, translation])
        for number, translation in translations.items():
            raise document.mistake(translation.sourceline, f"the reference's segment {number} has no source")
    if chosen and chosen not in translators:
        raise UserError(f"{document.name} has no translator {chosen}, only {', '.join(sorted(translators))}")
    units.require_both()
    if left_out:
        log.warning(
            f"warning: {document.name}: left out {left_out:,} segments of test suites or with no reference"
        )


def _segments(version: Element, document: Document) -> dict[str, Element]:
    segments: dict[str, Element] = {}
    for segment in version.iter("{*}seg"):
        if segments.setdefault(segment.get("id"), segment) is not segment:
            raise document.mistake(segment.sourceline, f"a second segment has the id {segment.get('id')}")
    return segments
