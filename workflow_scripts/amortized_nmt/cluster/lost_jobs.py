"""Jobs that SLURM will not run again, and for which Snakemake's executor would wait for ever."""

from collections.abc import Iterable, Mapping

# By state in `squeue`, where a job that is requeued is PENDING again. None is a job that it does not list.
_FATES = {
    "PREEMPTED": "was pre-empted and not requeued",
    "NODE_FAIL": "lost its node and was not requeued",
    None: "has left the queue, and SLURM has forgotten how it ended",
}


class LostJobs:
    def __init__(self) -> None:
        self._missed_since: dict[str, float | None] = {}
        self._patience = 0.0

    def watch(self, jobs: Iterable[str], patience: float) -> None:
        """These and no others. One is lost when it has seemed so for `patience` seconds."""
        self._missed_since = {job: self._missed_since.get(job) for job in jobs}
        self._patience = patience

    def among(self, states: Mapping[str, str], now: float) -> dict[str, str]:
        """What became of each lost job. `states` is an answer to a question asked after `watch`."""
        lost = {}
        for job, since in self._missed_since.items():
            if states.get(job) not in _FATES:
                self._missed_since[job] = None
            elif since is None:
                self._missed_since[job] = now
            elif now - since >= self._patience:
                lost[job] = _FATES[states.get(job)]
        return lost
