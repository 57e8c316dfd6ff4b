"""The process that has the overlay on its path: `python -m amortized_nmt.learned.worker REQUEST REPLY`."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from amortized_nmt.errors import UserError
from amortized_nmt.learned.launch import PROGRESS_MARK
from amortized_nmt.learned.layout import locate
from amortized_nmt.learned.record import Checkpoint, Metric, Triple
from amortized_nmt.process import import_entry_point, prepare_process
from amortized_nmt.progress import log
from amortized_nmt.stored.atomic import read_json, write_json

# Each takes seconds to import, so only the one in use is.
_SCORERS = {"bleurt": "amortized_nmt.learned.bleurt:Bleurt", "comet": "amortized_nmt.learned.comet:Comet"}
_LIBRARIES = {"bleurt": "bleurt-pytorch", "comet": "unbabel-comet"}
_TRIAL = Triple("Ein Hund läuft.", "A dog runs.", "A dog is running.")


def fetch(metric: Metric, name: str) -> dict[str, Any]:
    """One sentence is scored, so that a bad checkpoint is found before a study's training and not after."""
    with _naming_the_setting(metric):
        checkpoint = locate(metric, name)
        if not math.isfinite(trial := _load(checkpoint).score([_TRIAL])[0]):
            raise UserError(f"{name} gives the score {trial} to an ordinary sentence")
    versions = {library: version(library) for library in (_LIBRARIES[metric], "transformers")}
    return {"checkpoint": checkpoint.model_dump(mode="json"), "versions": versions}


def score(checkpoint: dict[str, Any], triples: list[list[str]], device: str) -> list[str]:
    """Scores return as text, because our JSON has no NaN, and the job knows whose line it was."""
    from amortized_nmt.search.devices import choose_device  # here, because it imports torch

    chosen, parsed = choose_device(device), Checkpoint(**checkpoint)
    with _naming_the_setting(parsed.metric):
        scorer = _load(parsed)
    scorer.model.to(chosen)
    return [repr(value) for value in scorer.score([Triple(*triple) for triple in triples])]


def _load(checkpoint: Checkpoint) -> Any:
    scorer = import_entry_point(_SCORERS[checkpoint.metric])
    try:
        return scorer(checkpoint)
    except (UserError, MemoryError):
        raise
    except Exception as error:
        # Each library has its own exceptions for a damaged file.
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"cannot load {checkpoint.folder} ({type(error).__name__}: {reason})") from None


@contextmanager
def _naming_the_setting(metric: Metric) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"evaluation.{metric}: {error}") from None


def main(request: Path, reply: Path) -> None:
    prepare_process(threads=None)
    progress = logging.StreamHandler()
    # A library may have left its last line open.
    progress.setFormatter(logging.Formatter(f"\n{PROGRESS_MARK}%(message)s"))
    log.addHandler(progress)
    log.setLevel(logging.INFO)
    log.propagate = False
    task, arguments = read_json(request)
    try:
        write_json(reply, {"result": fetch(**arguments) if task == "fetch" else score(**arguments)})
    except UserError as error:
        write_json(reply, {"mistake": str(error)})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
