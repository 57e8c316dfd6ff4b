"""Snakemake's records of each result's params and inputs. Without its record, no new setting reruns a result."""

import shlex
from dataclasses import replace

from snakemake.jobs import Job

from amortized_nmt.stored.costs import last_failures

LISTED_RESULTS = 10


async def keep_record_on_failure(job, finish=Job.postprocess, error=False, **options):
    """Snakemake would record a failed job's new settings, and then take the old results after it for current."""
    settings = workflow.execution_settings
    workflow.execution_settings = replace(settings, keep_metadata=settings.keep_metadata and not error)
    workflow.persistence.cleanup = lambda _: None  # which drops the record if an output comes late
    try:
        await finish(job, error=error, **options)
    finally:
        workflow.execution_settings = settings
        del workflow.persistence.cleanup


Job.postprocess = keep_record_on_failure


async def finish_on_node(job, finish=Job.postprocess, **options):
    """In place of Snakemake's last step of a job, which counts on a controller that may be gone."""
    if workflow.executor_plugin.name == "slurm-jobstep":
        return  # this one only calls srun, and would delete a finished output if cancelled before srun returns
    settings = workflow.remote_execution_settings
    workflow.remote_execution_settings = replace(settings, immediate_submit=True)  # has the job write its record
    try:
        await finish(job, **options)
    finally:
        workflow.remote_execution_settings = settings


def warn_of_unrecorded(jobs):
    lines = sorted(job.output[0] for job in jobs)
    if len(lines) > LISTED_RESULTS:
        lines[LISTED_RESULTS:] = [f"and {len(lines) - LISTED_RESULTS} more"]
    targets = shlex.join(sorted({"record_settings", *(workflow.dag_settings.targets or ["report"])}))
    print(
        "warning: .snakemake has no record of the settings behind these results, so no new setting reruns them:",
        *(f"  {line}" for line in lines),
        "If a setting has changed, give --forcerun the results or rules that it bears on.",
        f"If none has, run once with the targets {targets}",
        sep="\n",
        file=sys.stderr,
    )


def warn_of_recorded_failures(dag):
    """Earlier releases did record a failed job's settings."""
    gone = {
        Path(job.log[0]).stem: job.output[0]
        for job in dag.jobs
        if job.log and job.output and not dag.needrun(job) and not os.path.exists(job.output[0])
    }
    records = {name: workflow.persistence.metadata(output) for name, output in gone.items()}
    failures = last_failures(Path(COSTS), {name for name, record in records.items() if record})
    if outputs := sorted(gone[name] for name, started in failures.items() if records[name].endtime > started):
        print(
            "warning: after a job failed, an earlier release took the results that follow it for current.",
            f"They may have older settings than they show. Run once with --forcerun {shlex.join(outputs)}",
            sep="\n",
            file=sys.stderr,
        )


def plan_and_check_records(plan=workflow._build_dag):
    """No hook of Snakemake's would do: none runs when there is nothing to be done."""
    plan()
    dag = workflow.dag
    warn_of_recorded_failures(dag)
    unrecorded = [
        job
        for job in dag.jobs
        if dag.reason(job).no_metadata and not dag.needrun(job)
        if (job.params or job.input) and any(map(os.path.exists, job.output))
    ]
    if "record_settings" in workflow.dag_settings.targets and workflow.executor_plugin and not workflow.dryrun:
        for job in unrecorded:
            workflow.async_run(workflow.persistence.finished(job))
        print(f"Recorded the present settings for the results of {len(unrecorded)} jobs.", file=sys.stderr)
    elif unrecorded:
        warn_of_unrecorded(unrecorded)


if workflow.remote_exec:
    Job.postprocess = finish_on_node
elif workflow.is_main_process:
    workflow._build_dag = plan_and_check_records
