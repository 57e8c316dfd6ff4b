"""What follows a checkpoint runs only if its choice has changed, and always has the present choice."""

from functools import cache

from snakemake.dag import DAG


def outcome_of(checkpoint, **wildcards):
    """Its first output, once it has run."""
    path = Path(checkpoint.get(**wildcards).output[0])
    forget_expected_updates(path, path.stat().st_mtime_ns)
    return path


@cache  # once for each run of a checkpoint
def forget_expected_updates(*_):
    """Snakemake plans every job after a pending checkpoint, and would not drop those that prove needless.

    So only the updates that have happened are left as reasons. It then works out the others afresh.
    """
    dag = workflow.dag
    updated = {file for job in dag.finished_jobs for file in job.output}
    for job in dag.jobs:
        if not dag.finished(job):
            dag.reason(job).updated_input_run.intersection_update(updated)
            if job not in dag._running:
                dag.reason(job).missing_output.clear()


async def follow_checkpoints(dag, jobs=None, follow=DAG.update_checkpoint_dependencies):
    """Read the checkpoints that need not run, the earliest first: its choice may outdate a later one's.

    Snakemake reads them all at once at the start, and never one that it planned and then dropped.
    `jobs` have just finished, and are None at the start.
    """
    updated = await follow(dag, jobs or [])
    while (updated or jobs is None) and (unread := set(filter(is_unread, dag.jobs))):
        earliest = [job for job in unread if unread.intersection(dag.bfs(dag.dependencies, job)) == {job}]
        updated |= await follow(dag, earliest)
    return updated


def is_unread(job):
    if not job.is_checkpoint or job.dag.needrun(job):
        return False
    return all(map(os.path.exists, job.output)) and not checkpoints.created_output.issuperset(job.output)


DAG.update_checkpoint_dependencies = follow_checkpoints
