"""Snakemake's records of each result's params and inputs. Without its record, no new setting reruns a result."""

from dataclasses import replace

from snakemake.jobs import Job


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


def plan_and_warn(plan=workflow._build_dag):
    """No hook of Snakemake's would do: none runs when there is nothing to be done."""
    plan()
    dag = workflow.dag
    unrecorded = {
        job.rule.name
        for job in dag.jobs
        if dag.reason(job).no_metadata and not dag.needrun(job) and job.params and any(map(os.path.exists, job.output))
    }
    if names := " ".join(sorted(unrecorded)):
        print(
            f"warning: .snakemake has no record of the settings behind results of these rules: {names}\n"
            "A changed setting does not rerun them. If one has changed, add --forcerun and those names. "
            "If none has, run once with --touch --forceall.",
            file=sys.stderr,
        )


if workflow.remote_exec:
    Job.postprocess = finish_on_node
elif workflow.is_main_process:
    workflow._build_dag = plan_and_warn
