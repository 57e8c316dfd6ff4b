"""Mend Snakemake's SLURM executor."""

from logging import Logger

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.job_status_query import query_job_status


async def _states_or_none_known(command: str, logger: Logger) -> tuple[dict[str, str], float]:
    states, seconds = await query_job_status(command, logger)
    if states is None:
        logger.warning(f"SLURM's {command.split()[0]} failed. The jobs will be looked for again.")
        return {}, 0
    return states, seconds


def outlast_outages() -> None:
    """With no answer, the executor forgets its jobs and waits for ever. With an empty one, it asks again."""
    plugin.query_job_status = _states_or_none_known
