"""Let a conda environment's Python import this very copy of the package, and nothing else beside it."""

import hashlib
from contextlib import suppress
from pathlib import Path

import amortized_nmt


def lend_package(scratch: Path) -> Path:
    """A folder for PYTHONPATH."""
    package = Path(amortized_nmt.__file__).resolve().parent
    folder = scratch / hashlib.sha256(bytes(package)).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / package.name).symlink_to(package)
    return folder
