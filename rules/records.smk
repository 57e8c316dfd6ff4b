"""Snakemake's records of each result's params and inputs. Without its record, no new setting reruns a result."""

import shlex
from dataclasses import replace

from snakemake.dag import DAG
from snakemake.jobs import Job

LISTED_RESULTS = 10


async def keep_record_on_failure(job, finish=Job.postprocess, error=False, **options):
    """Snakemake would record a failed job's new settings, and then take the old results after it for current."""
    if error:
        resume.keep_despite_failure(Path(STATE), job.output)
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


def recorded_end(job):
    records = filter(None, map(workflow.persistence.metadata, job.output))
    return min((record.endtime or 0 for record in records), default=0)


async def date_deleted_files(dag, update=DAG.update_needrun, **options):
    """A file that was made after its reader ran outdates that reader, also once it is deleted."""
    for job in dag.jobs:
        if dag.finished(job) or all(map(os.path.exists, job.output)) or not (made := recorded_end(job)):
            continue
        for reader, files in dag.depending[job].items():
            if 0 < recorded_end(reader) < made:
                dag.forcefiles.update(file for file in files if not file.is_ancient and not os.path.exists(file))
    await update(dag, **options)


def record_settings_of(job):
    records = workflow.persistence
    workflow.async_run(records.finished(job))
    records._clear_cache()
    for file in job.output:
        if not os.path.exists(file):  # Snakemake has dated it now, which would outdate its readers
            records._write_record(records._get_key(file), records.metadata(file).model_copy(update={"endtime": 0}))


def plan_and_check_records(plan=workflow._build_dag):
    """No hook of Snakemake's would do: none runs when there is nothing to be done."""
    is_real = workflow.executor_plugin and not workflow.dryrun
    if is_real:  # first, since a dead controller's job may end after it has been planned again
        resume.keep_results(Path(STATE), unconfirmed_outputs)
    plan()
    dag = workflow.dag
    if is_real:
        REPLACEMENTS.save()
    unrecorded = [
        job
        for job in dag.jobs
        if dag.reason(job).no_metadata and not dag.needrun(job) and job.output and (job.params or job.input)
    ]
    if "record_settings" in workflow.dag_settings.targets and is_real:
        for job in unrecorded:
            record_settings_of(job)
        print(f"Recorded the present settings for the results of {len(unrecorded)} jobs.", file=sys.stderr)
    elif present := [job for job in unrecorded if any(map(os.path.exists, job.output))]:
        warn_of_unrecorded(present)


if workflow.remote_exec:
    Job.postprocess = finish_on_node
elif workflow.is_main_process:
    workflow._build_dag = plan_and_check_records
    DAG.update_needrun = date_deleted_files
