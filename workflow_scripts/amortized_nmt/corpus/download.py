"""Corpus files with a checksum: downloaded, or taken from a local folder."""

import hashlib
import shutil
from pathlib import Path

import pooch

from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.corpus_files import UNCHECKED
from amortized_nmt.stored.atomic import publishing


def fetch(url: str, checksum: str, local_copy: Path | None, file: Path) -> None:
    """A `local_copy` stands in for the download, and is checked in the same way."""
    kind, _, expected = checksum.rpartition("-")  # as in CorpusFile.checksum
    algorithm = "md5" if kind == "md5" else "sha256"
    with publishing(file) as draft:
        if local_copy:
            shutil.copyfile(local_copy, draft)
        else:
            try:
                pooch.HTTPDownloader(timeout=60)(url, str(draft), None)
            except OSError as error:
                raise UserError(
                    f"cannot download {url} ({type(error).__name__}). "
                    f"If you have {file.name}, set corpus.folder to the folder that holds it"
                ) from None
        with draft.open("rb") as content:
            found = hashlib.file_digest(content, lambda: hashlib.new(algorithm, usedforsecurity=False))
        summary = f"{local_copy or url} has {algorithm} {found.hexdigest()}"
        if kind == UNCHECKED:
            log.warning(f"warning: {summary}, which was not checked. Put it in the settings to pin this file")
        elif found.hexdigest() != expected:
            raise UserError(f"{summary}, not {expected}")
