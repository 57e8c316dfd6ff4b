"""Mend Snakemake's SLURM executors."""

import os
import subprocess
import time
from collections.abc import AsyncIterator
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

from amortized_nmt.cluster.lost_jobs import LostJobs
from amortized_nmt.cluster.slurm import is_forgotten

_SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
_FILTER_PREFIXES = ("SQUEUE_", "SCANCEL_", "SINFO_")  # of a user's defaults, which would hide jobs from us
_CHECKS_OF_PATIENCE = 6  # of the jobs' status, so by default a minute
_LOST_JOBS = LostJobs()
_report_refusal = plugin.Executor._report_job_error_threadsafe
_check_jobs = plugin.Executor.check_active_jobs


def mend() -> None:
    """Before an executor is made, in a controller and on a node."""
    for name in [name for name in os.environ if name.startswith(_FILTER_PREFIXES)]:
        del os.environ[name]
    plugin.Executor.check_active_jobs = _watch_and_check
    plugin.query_job_status = _states_or_none_known
    plugin.delete_slurm_environment = _leave_the_allocation
    plugin.Executor._report_job_error_threadsafe = _submit_later_if_the_queue_is_full
    step_plugin.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": _start_step})


def _patience(executor: Any) -> float:
    return _CHECKS_OF_PATIENCE * executor.workflow.remote_execution_settings.seconds_between_status_checks


async def _watch_and_check(executor: Any, active: list[Any]) -> AsyncIterator[Any]:
    """In a thread that starts before the executor is made: with no job yet, its attributes may be missing."""
    # squeue lists neither another cluster's jobs, nor each waiting task of an array.
    elsewhere = active and (executor._submitted_job_clusters or os.environ.get("SBATCH_CLUSTERS"))
    jobs, patience = [] if elsewhere else [each.external_jobid for each in active], _patience(executor)
    _LOST_JOBS.watch(filter(str.isdigit, jobs), patience)
    async for running in _check_jobs(executor, active):
        yield running
    # The executor asks ever more seldom until a job succeeds, and SLURM could forget one in between.
    executor.next_seconds_between_status_checks = min(executor.next_seconds_between_status_checks, patience)


async def _states_or_none_known(command: str, logger: Logger) -> tuple[dict[str, str], float]:
    """With no answer, the executor forgets its jobs and waits for ever. With an empty one, it asks again."""
    asks_the_queue = command.startswith("squeue")  # sacct's records lag, so they prove no job lost
    states, seconds = await query_job_status(command + " --all" * asks_the_queue, logger)  # hidden partitions
    if states is None:
        logger.warning(f"SLURM's {command.split()[0]} failed. The jobs will be looked for again.")
        return {}, 0
    # It would take sacct's "CANCELLED by 1000" for a job that is still running.
    states = {job: state.partition(" ")[0] for job, state in states.items()}
    if asks_the_queue:
        for job, fate in _LOST_JOBS.among(states, time.monotonic()).items():
            if job in states or is_forgotten(job):  # a renamed job is missing too, and must get no twin
                logger.warning(f"SLURM job {job} {fate}. It counts as failed.")
                states[job] = "FAILED"
    return states, seconds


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
    timer = Timer(_patience(executor), submit)
    timer.daemon = True
    timer.start()


@cache  # once
def _warn_of_the_limit(logger: Logger) -> None:
    logger.warning(
        "SLURM's limit on submitted jobs is reached, so the rest wait here for room. "
        "If `squeue --me` shows none, the account or QOS may allow none."
    )
