"""`amortized-nmt export`."""

import tempfile
from pathlib import Path

from amortized_nmt.exporting.card import with_card
from amortized_nmt.exporting.conversion import convert
from amortized_nmt.progress import log
from amortized_nmt.stored.atomic import require_new_folder


def export(model: Path, output: Path, precision: str) -> None:
    require_new_folder(output)
    results = model.resolve().parent.parent.parent  # of a model at models/seed<N>/<name>
    with tempfile.TemporaryDirectory() as scratch:
        convert(model, precision, converted := Path(scratch, "model"))
        with_card(converted, results / "summary.json", results / "scores.tsv", output.resolve())
    log.info(f"wrote {output}; its README.md says how to run it")
