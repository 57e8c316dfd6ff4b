"""The page: one file, with its styles, script and figures inside."""

import base64
from typing import Any

import jinja2

from amortized_nmt.report.contents import Section
from amortized_nmt.report.figures.styles import styles_of
from amortized_nmt.report.notes import learned_metrics_off_note
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import visible
from amortized_nmt.systems import system_named


def study_page(results: Results, sections: list[Section]) -> str:
    return _render(
        "study.html",
        title=results.data_name,
        synthetic=[results.summary["study"]] * results.is_synthetic,
        sections=sections,
        systems={name: system_named(name) for name in results.systems},
        styles=styles_of(results),
        sentences=results.sentences,
    )


def studies_page(studies: list[Results], sections: list[Section]) -> str:
    return _render(
        "studies.html",
        title=", ".join(dict.fromkeys(study.summary["study"] for study in studies)),
        synthetic=[study.summary["study"] for study in studies if study.is_synthetic],
        sections=sections,
        metrics_off=learned_metrics_off_note(*studies),
    )


def _render(template: str, sections: list[Section], **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.filters |= {"visible": visible, "base64": lambda content: base64.b64encode(content).decode()}
    shown = [each for each in sections if any([*each.tables.values(), *each.figures.values()])]
    return templates.get_template(template).render(sections=shown, **values)
