"""Mend Snakemake's SLURM executors."""

import os
import subprocess
from contextlib import suppress
from functools import cache
from logging import Logger
from threading import Timer
from types import SimpleNamespace
from typing import Any

import snakemake_executor_plugin_slurm as plugin
import snakemake_executor_plugin_slurm_jobstep as step_plugin
from snakemake_executor_plugin_slurm.job_status_query import query_job_status
from snakemake_executor_plugin_slurm.utils import delete_slurm_environment

_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
_CHECKS_BETWEEN_SUBMISSIONS = 6  # of the jobs' status, so by default a minute
_report_refusal = plugin.Executor._report_job_error_threadsafe


def mend() -> None:
    """Before an executor is made, in a controller and on a node."""
    plugin.query_job_status = _states_or_none_known
    plugin.delete_slurm_environment = _leave_the_allocation
    plugin.Executor._report_job_error_threadsafe = _submit_later_if_the_queue_is_full
    step_plugin.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": _start_step})


async def _states_or_none_known(command: str, logger: Logger) -> tuple[dict[str, str], float]:
    """With no answer, the executor forgets its jobs and waits for ever. With an empty one, it asks again."""
    states, seconds = await query_job_status(command, logger)
    if states is None:
        logger.warning(f"SLURM's {command.split()[0]} failed. The jobs will be looked for again.")
        return {}, 0
    # It would take sacct's "CANCELLED by 1000" for a job that is still running.
    return {job: state.partition(" ")[0] for job, state in states.items()}, seconds


def _site() -> dict[str, str]:
    """The executors drop SLURM's variables. Without these, its commands may not find the cluster."""
    return {name: os.environ[name] for name in _SITE_VARIABLES if name in os.environ}


def _leave_the_allocation() -> None:
    site = _site()
    delete_slurm_environment()
    os.environ.update(site)


def _start_step(command: str, env: dict[str, str], **options: Any) -> subprocess.Popen[str]:
    return subprocess.Popen(command, env=env | _site(), **options)


def _submit_later_if_the_queue_is_full(executor: Any, submitted: Any, message: str) -> None:
    """As a failure, the refusal would use up the job's retries within seconds."""
    if "MaxSubmitJob" not in message:
        _report_refusal(executor, submitted, message)
        return

    def submit() -> None:
        with suppress(RuntimeError):  # the run has ended
            executor._job_submission_executor.submit(executor.run_job, submitted.job)

    _warn_of_the_limit(executor.logger)
    seconds = executor.workflow.remote_execution_settings.seconds_between_status_checks
    timer = Timer(_CHECKS_BETWEEN_SUBMISSIONS * seconds, submit)
    timer.daemon = True
    timer.start()


@cache  # once
def _warn_of_the_limit(logger: Logger) -> None:
    logger.warning(
        "SLURM's limit on submitted jobs is reached, so the rest wait here for room. "
        "If `squeue --me` shows none, the account or QOS may allow none."
    )
