"""Write the tables, the figures and one self-contained page."""

import base64
from pathlib import Path

import jinja2

from amortized_nmt.progress import log
from amortized_nmt.report.curves import training_curves
from amortized_nmt.report.figures import quality_against_speed, save_figure
from amortized_nmt.report.results import read_results
from amortized_nmt.report.tables import build_tables
from amortized_nmt.stored.atomic import publishing_text
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.systems import SYSTEMS


def build_report(
    intervals: Path, grid: Path, summary: Path, tables: list[Path], figures: list[Path], page: Path
) -> None:
    """A table's or figure's file is named after it, and each file's suffix gives its format."""
    results = read_results(intervals, grid, summary)
    built = build_tables(results)
    for path in tables:
        table = built[path.stem]
        if path.suffix == ".tsv":
            write_tsv(path, table.header, table.rows)
        else:
            with publishing_text(path) as file:
                file.write(table.markdown())
    drawn = {"quality_speed": quality_against_speed(results), "curves": training_curves(results)}
    for path in figures:
        save_figure(drawn[path.stem], path)
    images = {
        path.stem: base64.b64encode(path.read_bytes()).decode() for path in figures if path.suffix == ".svg"
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("amortized_nmt", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    content = templates.get_template("page.html").render(
        results=results, tables=built, systems=SYSTEMS, images=images
    )
    with publishing_text(page) as file:
        print(content, file=file)
    log.info(f"wrote {page.resolve()}")
