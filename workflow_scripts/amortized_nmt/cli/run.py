"""`amortized-nmt run`."""

import os
import sys
from pathlib import Path

from amortized_nmt.cli.packaged import WORKFLOW
from amortized_nmt.errors import UserError

_SAY_HOW_MANY_CORES = ("-c", "-j", "--cores", "--jobs", "--profile", "--executor")


def run_study(folder: Path, words: list[str]) -> None:
    """Become snakemake, so that its signals and exit code are the user's."""
    if not (folder / "config.yaml").is_file() and not any(word.startswith("--configfile") for word in words):
        raise UserError(f"{folder} has no config.yaml: make one with `amortized-nmt init`")
    cores_given = "SNAKEMAKE_PROFILE" in os.environ or any(
        word.startswith(_SAY_HOW_MANY_CORES) for word in words
    )
    ours = [
        f"--snakefile={WORKFLOW / 'Snakefile'}",
        f"--directory={folder}",
        *([] if cores_given else ["--cores=all"]),
    ]
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", *ours, *words])
