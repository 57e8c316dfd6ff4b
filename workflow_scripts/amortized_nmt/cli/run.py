"""`amortized-nmt run`."""

import os
import sys
from itertools import pairwise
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
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", *ours, *_with_our_profile(folder, words)])


def _with_our_profile(folder: Path, words: list[str]) -> list[str]:
    """`--profile slurm` is the study's own folder of that name, or else the packaged one."""
    own = folder / "slurm"
    profile = str(own.absolute() if (own / "config.yaml").is_file() else WORKFLOW / "slurm")
    named = [profile if pair == ("--profile", "slurm") else pair[1] for pair in pairwise(["", *words])]
    return [f"--profile={profile}" if word == "--profile=slurm" else word for word in named]
