"""Validate the settings, and set up the process in which Snakemake reads this."""

import json
import os
import re
import signal
import sys
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from snakemake.settings.types import DeploymentMethod

from amortized_nmt.cli.job import MISTAKES_VARIABLE, SCHEDULED_VARIABLE
from amortized_nmt.cluster import controller, executor, slurm
from amortized_nmt.cluster.conda import lend_package
from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.settings.checks import check_files
from amortized_nmt.settings.loading import load_study
from amortized_nmt.stored import resume
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.stored.tuned import stamp_earlier_tuning


@contextmanager
def mistakes_reported():
    try:
        yield
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


def checked_study():
    # A --configfile replaces config.yaml. Snakemake would merge the two, and leak the demo into every study.
    study = load_study(
        [Path(os.path.relpath(file)) for file in workflow.overwrite_configfiles or ["config.yaml"]],
        workflow.config_settings.config,
    )
    check_files(study)
    if not study.corpus.synthetic:
        from amortized_nmt.corpus.sides import require_right_sides  # here, because it is slow to import

        require_right_sides(study.corpus)
    for language in (study.corpus.source, study.corpus.target):
        bleu_metric(study.bleu_into(language))  # its tokeniser may not be installed
    return study


def submits_to_slurm():
    """False in a dry run, and in the Snakemake that wraps a job on its node."""
    return workflow.executor_plugin is not None and workflow.executor_plugin.name == "slurm"


def unconfirmed_outputs(outputs):
    workflow.persistence._incomplete_cache = None  # it dates from the start of the run
    return workflow.persistence._filter_incomplete_keys(outputs)


with mistakes_reported():
    STUDY = (workflow.remote_exec and controller.controllers_study()) or checked_study()

STARTED = time.time()
ENVIRONMENT = "../envs/workflow.yaml"
os.environ.update(AMORTIZED_NMT_PYTHON=sys.executable)
PYTHON = '"$AMORTIZED_NMT_PYTHON"'
if DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method:
    os.environ.update(AMORTIZED_NMT_REQUIREMENTS=str(Path(workflow.basedir, "envs", "requirements.txt")))
    PYTHON = f"env PYTHONPATH={lend_package(Path('.snakemake', 'package'))} python"
executor.mend()
if workflow.remote_exec:
    os.environ[SCHEDULED_VARIABLE] = "1"
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # a user's request for a checkpoint reaches this process too


onstart:
    MISTAKES.unlink(missing_ok=True)
    os.environ[MISTAKES_VARIABLE] = str(MISTAKES)
    if submits_to_slurm():
        with mistakes_reported():
            slurm.check_partitions(STUDY.slurm)
            slurm.check_paths(map(Path, [".", workflow.basedir, *(workflow.overwrite_configfiles or [])]))
            controller.take_over(Path(STATE, "controllers"), workflow.scheduler._executor.run_uuid, STUDY)
    stamp_earlier_tuning(Path(GAMMA_STAMP), Path(TUNED))
    if not REMOVED_SETS_RECORD.exists():
        write_json(REMOVED_SETS_RECORD, REMOVED_SETS)
    if MAY_PRUNE and not PRUNING_MARK.exists():
        write_json(PRUNING_MARK, True)


onsuccess:
    resume.keep_results(Path(STATE), unconfirmed_outputs)


onerror:
    if MISTAKES.exists():
        print(*dict.fromkeys(MISTAKES.read_text(encoding="utf-8").splitlines()), sep="\n", file=sys.stderr)
        sys.exit(UserError.exit_code)
