"""Corpus files with a checksum: downloaded, or taken from a local folder."""

import shutil
from pathlib import Path

import pooch

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.stored.resume import file_checksum


def fetch(url: str, sha256: str, local_copy: Path | None, file: Path) -> None:
    """A `local_copy` stands in for the download, and is checked in the same way."""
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
        if (found := file_checksum(draft)) != sha256:
            raise UserError(f"{local_copy or url} has sha256 {found}, not {sha256}")
