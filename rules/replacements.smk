"""A user's file with new content reruns what reads it, whatever its date."""

from snakemake.io import _IOFile

from amortized_nmt.stored.replacements import Replacements


def users_files():
    return [
        *(raw_path(file) for _, file in STUDY.corpus.keyed_files() if not file.url),
        *OUTSIDE_PATHS,
        *(path for name in GIVEN for path in given_files(name)),
        *(path for metric in LEARNED_METRICS for path in checkpoint_files(metric)),
    ]


async def is_newer_or_replaced(file, moment, is_newer=_IOFile.is_newer):
    return REPLACEMENTS.since(str(file), moment) or await is_newer(file, moment)


if not workflow.remote_exec:  # a node runs its job whatever the dates
    REPLACEMENTS = Replacements(Path(RESULTS, ".users_files.json"), users_files())
    _IOFile.is_newer = is_newer_or_replaced
