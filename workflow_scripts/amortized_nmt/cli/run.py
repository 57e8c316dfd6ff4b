"""`amortized-nmt run`."""

import contextlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.packaged import WORKFLOW
from amortized_nmt.process import import_entry_point
from amortized_nmt.settings.checks import check_files
from amortized_nmt.settings.loading import load_study

_SAY_HOW_MANY_CORES = ("-c", "-j", "--cores", "--jobs", "--profile", "--executor")
_CHANGE_THE_STUDY = ("-C", "--config", "-d", "--directory", "--profile", "--workflow-profile")


def run_study(folder: Path, words: list[str]) -> None:
    """Become snakemake, so that its signals and exit code are the user's."""
    words = list(_with_checked_settings(words))
    if not (folder / "config.yaml").is_file() and not any(word.startswith("--configfile") for word in words):
        raise UserError(f"{folder} has no config.yaml: make one with `amortized-nmt init`")
    if not any(word.startswith(_CHANGE_THE_STUDY) for word in words):
        with contextlib.chdir(folder):  # Snakemake checks the same, but takes longer to start
            check_files(load_study([Path("config.yaml")]))
    cores_given = "SNAKEMAKE_PROFILE" in os.environ or any(
        word.startswith(_SAY_HOW_MANY_CORES) for word in words
    )
    ours = [
        f"--snakefile={WORKFLOW / 'Snakefile'}",
        f"--directory={folder}",
        *([] if cores_given else ["--cores=all"]),
    ]
    sys.argv = ["snakemake", *ours, *_with_our_profile(folder, words)]
    logging.root.handlers.clear()  # or its lines would be written twice
    import_entry_point("snakemake.cli:main")()


def _with_checked_settings(words: list[str]) -> Iterator[str]:
    """Snakemake meets a dotted key, or a missing settings file, with a traceback."""
    option = ""
    for word in words:
        lead, value = "", word
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            lead = option + equals
        if value and option in ("--configfile", "--configfiles") and not Path(value).is_file():
            raise UserError(f"{option}: there is no file {value}. Its path starts from the current folder")
        yield lead + (_nested(value) if value and option in ("-C", "--config") else value)
        if lead.endswith("="):  # which takes this one value
            option = ""


def _nested(setting: str) -> str:
    """training.dropout=0.1 becomes training={dropout: "0.1"}."""
    key, equals, value = setting.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_][\w-]*(\.[\w-]+)*", key):
        raise UserError(f"--config takes key=value, not {setting}. Targets go before it")
    block, *inner = key.split(".")
    if len(block) == 1:
        raise UserError(f"Snakemake's --config takes no key of one letter: set {block} in a settings file")
    if inner and not value.startswith(("[", "{", '"', "'")):
        value = json.dumps(value, ensure_ascii=False)  # a comma or # in it is text
    for name in reversed(inner):
        value = f"{{{name}: {value}}}"
    return f"{block}={value}"


def _with_our_profile(folder: Path, words: list[str]) -> list[str]:
    """`--profile slurm` is the study's own folder of that name, or else the packaged one."""
    own = folder / "slurm"
    profile = str(own.absolute() if (own / "config.yaml").is_file() else WORKFLOW / "slurm")
    named = [profile if pair == ("--profile", "slurm") else pair[1] for pair in pairwise(["", *words])]
    return [f"--profile={profile}" if word == "--profile=slurm" else word for word in named]
