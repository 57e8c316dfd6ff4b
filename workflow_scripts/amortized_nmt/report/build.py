"""Write the tables, the figures and one self-contained page."""

from pathlib import Path

from amortized_nmt.progress import log
from amortized_nmt.report import FIGURE_FORMATS, TABLE_FORMATS
from amortized_nmt.report.contents import Section, sections_of
from amortized_nmt.report.gallery import write_gallery
from amortized_nmt.report.latex import latex
from amortized_nmt.report.page import studies_page, study_page
from amortized_nmt.report.results import Results, read_results
from amortized_nmt.report.sweep import read_sweep
from amortized_nmt.report.tables.side_by_side import studies_tables
from amortized_nmt.stored.atomic import publishing


def build_report(stored: list[Path], page: Path, gallery: Path | None = None) -> None:
    """Stored files are known by their names. `tables/` and `figures/` are written beside the page."""
    files = {path.name: path for path in stored}
    results = read_results(files)
    sweep = read_sweep(results, files["passes.tsv"], files["controls.tsv"]) if "passes.tsv" in files else None
    sections = sections_of(results, sweep)
    _write_report(sections, study_page(results, sections), page, results.summary["study"])
    if gallery:
        write_gallery(sections, page.parent, gallery)


def build_comparison(studies: list[Results], page: Path) -> None:
    sections = [Section("Scores", studies_tables(studies))]
    _write_report(sections, studies_page(studies, sections), page, "studies")


def _write_report(sections: list[Section], content: str, page: Path, study: str) -> None:
    tables, figures = page.parent / "tables", page.parent / "figures"
    for section in sections:
        for name, table in section.tables.items():
            if table is None:
                _remove(tables, name, TABLE_FORMATS)
                continue
            table.write_tsv(tables / f"{name}.tsv")
            _write(tables / f"{name}.md", table.markdown().encode())
            _write(tables / f"{name}.tex", latex(table, f"{study}:{name}").encode())
        for name, chart in section.figures.items():
            if chart is None:
                _remove(figures, name, FIGURE_FORMATS)
                continue
            for suffix, picture in chart.files.items():
                _write(figures / f"{name}.{suffix}", picture)
    _write(page, content.encode())
    log.info(f"wrote {page.resolve()}")


def _remove(folder: Path, name: str, formats: tuple[str, ...]) -> None:
    for suffix in formats:
        (folder / f"{name}.{suffix}").unlink(missing_ok=True)


def _write(path: Path, content: bytes) -> None:
    with publishing(path) as draft:
        draft.write_bytes(content)
