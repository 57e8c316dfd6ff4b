"""What a controlling Snakemake leaves for its jobs, and clears up after one that was killed."""

import os
import sys
from pathlib import Path
from typing import IO

from amortized_nmt.cluster.slurm import cancel_and_wait
from amortized_nmt.settings.schema import Study
from amortized_nmt.stored.atomic import publishing_text
from amortized_nmt.stored.locks import try_lock

_SETTINGS_VARIABLE = "AMORTIZED_NMT_SETTINGS"
_HELD: list[IO[bytes]] = []  # for the life of this process


def take_over(folder: Path, run_name: str, study: Study) -> None:
    """Cancel the SLURM jobs of controllers that are gone, and register this one. Its jobs have `run_name`.

    Such a job would wipe its outputs whenever it starts, perhaps days after its twin has made them.
    """
    for record in folder.glob("*.lock"):
        if lock := try_lock(record):
            with lock:
                if cancelled := cancel_and_wait(record.stem):
                    print(f"Cancelled {cancelled} jobs of an earlier run. They will resume.", file=sys.stderr)
                record.with_suffix(".json").unlink(missing_ok=True)
                record.unlink(missing_ok=True)
    lock = try_lock(folder / f"{run_name}.lock")
    assert lock is not None  # the name is new
    _HELD.append(lock)
    with publishing_text(settings := folder / f"{run_name}.json") as file:
        file.write(study.model_dump_json())
    os.environ[_SETTINGS_VARIABLE] = str(settings)


def controllers_study() -> Study | None:
    """In a job on the cluster, the settings that its run began with, whatever the files say by now."""
    path = os.environ.get(_SETTINGS_VARIABLE)
    return Study.model_validate_json(Path(path).read_bytes()) if path else None
