"""Write the tables, the figures and one self-contained page."""

import base64
from pathlib import Path

import jinja2

from amortized_nmt.progress import log
from amortized_nmt.report import figure_files, table_files
from amortized_nmt.report.curves import training_curves
from amortized_nmt.report.figures import quality_against_speed, save_figure
from amortized_nmt.report.passes import quality_against_passes
from amortized_nmt.report.results import read_results
from amortized_nmt.report.sweep import read_sweep
from amortized_nmt.report.sweep_tables import build_sweep_tables
from amortized_nmt.report.tables import build_tables
from amortized_nmt.stored.atomic import publishing_text
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.systems import system_named


def build_report(
    intervals: Path,
    grid: Path,
    summary: Path,
    tables: list[Path],
    figures: list[Path],
    page: Path,
    passes: list[Path],
) -> None:
    """A table's or figure's file is named after it, and each file's suffix gives its format.

    `passes` is `passes.tsv` and `controls.tsv`, or empty for a study without a non-autoregressive model.
    """
    results = read_results(intervals, grid, summary)
    built = build_tables(results)
    drawn = {"quality_speed": quality_against_speed(results), "curves": training_curves(results)}
    if passes:
        sweep = read_sweep(results, *passes)
        built |= build_sweep_tables(sweep)
        drawn["passes"] = quality_against_passes(sweep)
    else:  # those of a model that has left the study must not be published with it
        for name in {*table_files(True), *figure_files(True)} - {*table_files(False), *figure_files(False)}:
            for folder in {path.parent for path in tables + figures}:
                (folder / name).unlink(missing_ok=True)
    for path in tables:
        table = built[path.stem]
        if path.suffix == ".tsv":
            write_tsv(path, table.header, table.rows)
        else:
            with publishing_text(path) as file:
                file.write(table.markdown())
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
        results=results, tables=built, system_named=system_named, images=images
    )
    with publishing_text(page) as file:
        print(content, file=file)
    log.info(f"wrote {page.resolve()}")
