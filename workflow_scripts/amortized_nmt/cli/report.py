"""`amortized-nmt report`."""

from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.report import figure_files, table_files
from amortized_nmt.report.build import build_report
from amortized_nmt.report.results import read_summary
from amortized_nmt.stored.resume import file_checksum


def rebuild_report(results: Path) -> None:
    """From the stored scores alone, so the models and the corpus may be anywhere or nowhere."""
    stored = [results / name for name in ("intervals.tsv", "tuning.tsv", "summary.json")]
    _require(stored)
    summary = read_summary(stored[2])
    has_nat = bool(summary.get("refinement"))
    _require(passes := [results / name for name in ("passes.tsv", "controls.tsv")] * has_nat)
    for path in stored + passes:
        if summary.get("checksums", {}).get(path.name, found := file_checksum(path)) != found:
            raise UserError(
                f"{path} is damaged, or from another run than summary.json: run the study's target `evaluate`"
            )
    tables = [results / "tables" / name for name in table_files(has_nat)]
    figures = [results / "figures" / name for name in figure_files(has_nat)]
    try:
        build_report(stored[0], stored[1], stored[2], tables, figures, results / "report.html", passes)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        names = ", ".join(path.name for path in stored + passes)
        raise UserError(f"{results}: one of {names} is damaged, or is from another run ({error!r})") from None


def _require(paths: list[Path]) -> None:
    if missing := [path.name for path in paths if not path.is_file()]:
        raise UserError(
            f"{paths[0].parent} has no {', '.join(missing)}: it should be results/<study> of a finished study"
        )
