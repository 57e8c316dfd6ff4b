"""Bring a metric's checkpoint to this machine, and record exactly what it is."""

import hashlib
from pathlib import Path

from amortized_nmt.errors import UserError
from amortized_nmt.learned.environment import install_metrics, overlay_folder
from amortized_nmt.learned.launch import ask_worker
from amortized_nmt.learned.record import Checkpoint, Metric, Record
from amortized_nmt.progress import log
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.resume import file_checksum

_SHOWN_DIGITS = 12


def fetch_checkpoint(metric: Metric, checkpoint: str, record: Path) -> None:
    """`checkpoint` is a folder, or else a name on the hub. After this job, scoring needs no network."""
    install_metrics()
    log.info(f"fetching and checking {checkpoint}")
    reply = ask_worker("fetch", metric=metric, name=checkpoint)
    found = Checkpoint(**reply["checkpoint"])
    checksums = _checksums(found)
    if found.revision:
        origin = {"hub": checkpoint, "revision": found.revision[:_SHOWN_DIGITS]}
    else:
        # No revision vouches for its settings and tokenizer.
        files = hashlib.sha256("".join(sorted(checksums.values())).encode()).hexdigest()
        origin = {"folder": found.folder.name, "files": files[:_SHOWN_DIGITS]}
    weights = checksums[found.weights][:_SHOWN_DIGITS]
    facts = {"metric": metric, **origin, "weights": weights, **reply["versions"]}
    signature = "|".join(f"{name}:{value}" for name, value in facts.items())
    complete = Record(**dict(found), signature=signature, overlay=overlay_folder().name, checksums=checksums)
    write_json(record, complete.model_dump(mode="json"))


def read_record(metric: Metric, record: Path) -> Record:
    """The record, provided that its signature is still true."""
    recorded = Record(**read_json(record))
    if recorded.metric != metric:
        raise UserError(f"evaluation.{metric}: {record} describes a checkpoint of {recorded.metric}")
    advice = f"Delete {record} and run the target `fetch`"
    overlay = overlay_folder()
    if recorded.overlay != overlay.name or not overlay.is_dir():
        raise UserError(f"evaluation.{metric}: its libraries have changed or are not installed. {advice}")
    now = _checksums(recorded)
    for file in recorded.checksums | now:
        if now.get(file) != recorded.checksums.get(file):
            raise UserError(
                f"evaluation.{metric}: {file} has changed or is out of this job's reach. {advice}"
            )
    return recorded


def _checksums(checkpoint: Checkpoint) -> dict[Path, str]:
    return {file: file_checksum(file) for file in checkpoint.files()}
