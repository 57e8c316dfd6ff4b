"""A job's resume state. Rules do not declare it, because a retry wipes declared outputs."""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from amortized_nmt.progress import log
from amortized_nmt.stored import costs
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.locks import locked

_KEEPING_VARIABLE = "AMORTIZED_NMT_KEEP_RESULTS"
_FINISHED, _RESULT, _OUTPUT, _DISOWNED = "finished", "result", "output", "disowned"


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(settings: object, inputs: Iterable[Path]) -> str:
    """Changes when the settings or the content of any input file or folder change."""
    files = [file for path in inputs for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    description = json.dumps(
        [settings, [file_checksum(file) for file in files if not file.is_dir()]], sort_keys=True
    )
    return hashlib.sha256(description.encode()).hexdigest()[:16]


def run_resumably(folder: Path, key: str, output: Path, work: Callable[[Path], None]) -> None:
    """`work` writes `output`, and gets a folder that survives its failure.

    State left under another key is stale, and is deleted unread. A twin of a running job waits for it.
    """
    kept, keeps = folder / key / _FINISHED, _KEEPING_VARIABLE in os.environ
    with locked(folder.with_name(f"{folder.name}.lock"), f"waiting for another job that is using {folder}"):
        costs.NOTES["state"] = key
        for stale in folder.glob("*"):
            if stale.name != key or (kept.exists() and not keeps):
                shutil.rmtree(stale)
        if kept.exists():
            log.info("an earlier attempt had finished: taking its result")
            costs.NOTES["took_over"] = True
            with publishing(output) as draft:
                _link(kept / _RESULT, draft)
            (kept / _DISOWNED).unlink(missing_ok=True)
            return
        (folder / key).mkdir(parents=True, exist_ok=True)
        work(folder / key)
        if keeps:
            _keep(output, kept)
        else:
            shutil.rmtree(folder)


def _keep(output: Path, kept: Path) -> None:
    """In place of the checkpoint or chunks beside it."""
    with publishing(kept) as draft:
        draft.mkdir()
        _link(output, draft / _RESULT)
        (draft / _OUTPUT).write_bytes(bytes(output))
    for path in filter(Path.is_file, kept.parent.iterdir()):
        path.unlink()


def keep_results(state: Path, unconfirmed: Callable[[list[str]], Collection[str]]) -> None:
    """Have this run's jobs keep their results, and drop those that Snakemake has seen finish.

    A controller that is killed never learns that a local job has ended, and the next one wipes its output.
    A result that Snakemake has confirmed must go, so that a forced rerun starts from nothing.
    """
    os.environ[_KEEPING_VARIABLE] = "1"
    kept = {output: folder for output, folder in _kept(state).items() if not (folder / _DISOWNED).exists()}
    for output in kept.keys() - unconfirmed(list(kept)):
        shutil.rmtree(kept[output].parents[1], ignore_errors=True)


def keep_despite_failure(state: Path, outputs: Collection[str]) -> None:
    """A job can count as failed after its work is done. Snakemake then forgets that it was unconfirmed."""
    for output, folder in _kept(state).items():
        if output in outputs:
            with suppress(FileNotFoundError):
                (folder / _DISOWNED).touch()


def _kept(state: Path) -> dict[str, Path]:
    """The folders of finished results, by their output. A running job may be deleting a stale one."""
    folders = {}
    # `Path.glob` fails on a folder that vanishes.
    for name in glob.iglob(f"*/*/{_FINISHED}", root_dir=state):  # noqa: PTH207
        with suppress(FileNotFoundError):
            folders[os.fsdecode((state / name / _OUTPUT).read_bytes())] = state / name
    return folders


def _link(original: Path, copy: Path) -> None:
    if original.is_dir():
        shutil.copytree(original, copy, copy_function=lambda file, to: _link(Path(file), Path(to)))
        return
    try:
        copy.hardlink_to(original)
    except OSError:  # a file system without hard links
        shutil.copyfile(original, copy)
