"""How the controller watches its jobs, with SLURM's programs mocked."""

import asyncio
import logging
from threading import Event
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from amortized_nmt.cluster import executor
from amortized_nmt.cluster.lost_jobs import LostJobs


def test_the_watch_survives_a_check_that_comes_before_the_executor_is_made():
    checked = Event()

    class SlowToStart(plugin.Executor):
        check_active_jobs = executor._watch_and_check

        def __post_init__(self):
            while self.wait_thread.is_alive() and not checked.wait(0.01):
                pass

        async def sleep(self):
            checked.set()
            self.wait = False

    workflow = MagicMock(scheduler=None, executor_settings=plugin.ExecutorSettings())
    workflow.executor_plugin.common_settings = plugin.common_settings
    workflow.storage_settings.shared_fs_usage = set(SharedFSUsage)
    workflow.remote_execution_settings = SimpleNamespace(
        jobname="{jobid}", jobscript=None, max_status_checks_per_second=1, seconds_between_status_checks=10
    )
    SlowToStart(workflow, logging.getLogger()).wait_thread.join()
    assert checked.is_set()


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL", None])
def test_a_job_is_lost_only_when_it_has_seemed_so_without_a_break(state):
    watch, found = LostJobs(), []
    for now, own in [(0, state), (59, state), (70, "PENDING"), (500, state), (559, None), (560, state)]:
        watch.watch(["7", "8"], patience=60)
        found.append(list(watch.among({"8": "RUNNING", "9": "PREEMPTED"} | ({"7": own} if own else {}), now)))
    assert found == [[], [], [], [], [], ["7"]]


UNKNOWN_JOB = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({}, True),
        ({"squeue": "exit 1"}, False),
        ({"squeue": """case "$*" in *--all*) echo '7|RUNNING'; esac"""}, False),  # in a hidden partition
        ({"scontrol": "echo JobId=7 JobName=renamed"}, False),
        ({"scontrol": "echo 'Unable to contact slurm controller' >&2; exit 1"}, False),
        ({"asks": "sacct"}, False),
        ({"job": "7_1"}, False),
        ({"clusters": {"other"}}, False),
        ({"SBATCH_CLUSTERS": "other"}, False),
    ],
)
def test_only_slurms_own_word_proves_a_job_forgotten(tmp_path, monkeypatch, change, lost):
    case = {"squeue": "true", "sacct": "true", "scontrol": UNKNOWN_JOB, "asks": "squeue", "job": "7"} | change
    for program in ("squeue", "sacct", "scontrol"):
        (tmp_path / program).write_text(f"#!/bin/sh\n{case[program]}\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SBATCH_CLUSTERS", case.get("SBATCH_CLUSTERS", ""))
    controller = SimpleNamespace(
        _submitted_job_clusters=case.get("clusters"), next_seconds_between_status_checks=180
    )

    async def ask(*_):
        yield (await executor._states_or_none_known(case["asks"], logging.getLogger()))[0]

    async def two_checks():
        active = [SimpleNamespace(external_jobid=case["job"])]
        return [states for _ in "12" async for states in executor._watch_and_check(controller, active)]

    for name, value in {"_LOST_JOBS": LostJobs(), "_check_jobs": ask, "_patience": lambda _: 0}.items():
        monkeypatch.setattr(executor, name, value)
    assert [each.get(case["job"]) == "FAILED" for each in asyncio.run(two_checks())] == [False, lost]
    assert controller.next_seconds_between_status_checks == 0


def test_sacct_naming_who_cancelled_a_job_does_not_hide_its_end():
    asked = executor._states_or_none_known(r"printf '7|CANCELLED by 1000\n8|RUNNING\n'", logging.getLogger())
    assert asyncio.run(asked)[0] == {"7": "CANCELLED", "8": "RUNNING"}
