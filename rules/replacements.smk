"""A user's file with new content reruns what reads it, whatever its date."""

from snakemake.io import _IOFile

from amortized_nmt.stored.replacements import Replacements


def users_files():
    return [
        *(raw_path(file) for _, file in STUDY.corpus.keyed_files() if not file.url),
        *(os.path.abspath(path) for files in OUTSIDE.values() for path in files.values()),
        *(path for name in GIVEN for path in given_files(name)),
        *(path for metric in LEARNED_METRICS for path in checkpoint_files(metric)),
    ]


async def is_newer_or_replaced(file, moment, is_newer=_IOFile.is_newer):
    return REPLACEMENTS.since(str(file), moment) or await is_newer(file, moment)


REPLACEMENTS = Replacements(Path(RESULTS, ".users_files.json"), [] if workflow.remote_exec else users_files())
_IOFile.is_newer = is_newer_or_replaced
