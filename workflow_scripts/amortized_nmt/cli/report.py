"""`amortized-nmt report`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.report.build import build_comparison, build_report
from amortized_nmt.report.results import read_results, read_versioned
from amortized_nmt.stored.resume import file_checksum

_SUMMARY, _SENTENCES, _PAGE = "summary.json", "sentences.json", "report.html"


def rebuild_report(results: list[Path], output: Path | None = None) -> None:
    """From the stored scores alone, so the models and the corpus may be anywhere or nowhere."""
    if output is None and len(results) > 1:
        raise UserError("several studies need a folder for their tables: add -o DIR")
    if output and (output / _SUMMARY).exists():
        raise UserError(f"{output} holds a study, whose report would be overwritten: give -o another folder")
    if output and output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file, and -o needs a folder")
    with _damage_reported(results):
        stored = list(map(_stored_files, results))
        if output is None:
            build_report(stored[0], results[0] / _PAGE)
        else:
            scores = [{path.name: path for path in each if path.name != _SENTENCES} for each in stored]
            build_comparison(list(map(read_results, scores)), output / _PAGE)


def _stored_files(folder: Path) -> list[Path]:
    """The summary says which files belong to its run. A published study has no sentences."""
    names = ["intervals.tsv", "tuning.tsv", _SUMMARY]
    _require(folder, names)
    summary = read_versioned(folder / _SUMMARY)
    checksums = summary.get("checksums", {})
    names += ["passes.tsv", "controls.tsv"] * bool(summary.get("refinement"))
    names += [name for name in ("comparisons.tsv", "similarity.tsv", "lengths.tsv") if name in checksums]
    names += [_SENTENCES] * (_SENTENCES in checksums and (folder / _SENTENCES).is_file())
    _require(folder, names)
    for name in names:
        if name in checksums and checksums[name] != file_checksum(folder / name):
            raise UserError(
                f"{folder / name} is damaged, or from another run than summary.json: "
                "run the study's target `evaluate`"
            )
    return [folder / name for name in names]


def _require(folder: Path, names: list[str]) -> None:
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise UserError(
            f"{folder} has no {', '.join(missing)}: it should be results/<study> of a finished study"
        )


@contextmanager
def _damage_reported(folders: list[Path]) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        names = " or ".join(map(str, folders))
        raise UserError(f"a stored file in {names} is damaged, or is from another run ({error!r})") from None
