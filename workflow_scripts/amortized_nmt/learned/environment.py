"""Install the metrics' libraries as an overlay: a folder that goes before the environment on the path.

Their pins conflict with ours, and a second environment would need a second torch.
"""

import hashlib
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.packaged import WORKFLOW
from amortized_nmt.progress import log
from amortized_nmt.stored.locks import locked

PINS = WORKFLOW / "envs" / "metrics.txt"

_IMPORT_LIBRARIES = "import bleurt_pytorch, comet, entmax"
_QUOTED_LINES = 8


def overlay_folder() -> Path:
    """It exists only when it is complete."""
    pins = [line for line in PINS.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    return Path(sys.prefix) / "learned-metrics" / hashlib.sha256(" ".join(pins).encode()).hexdigest()[:16]


def overlay_variables(overlay: Path) -> dict[str, str]:
    """The environment variables of a process that imports from `overlay`."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(overlay), os.environ.get("PYTHONPATH")])),
        # Keeps the working folder off the path, where a user's comet.py would hide the library.
        "PYTHONSAFEPATH": "1",
        "PYTHONIOENCODING": "utf-8",
        # transformers imports any other framework that it finds, and those may need a newer numpy.
        "USE_TORCH": "1",
        "USE_FLAX": "0",
        # The tokenizers would take every core, whatever the job was given.
        "TOKENIZERS_PARALLELISM": "false",
    }


def install_metrics() -> None:
    overlay = overlay_folder()
    if not overlay.is_dir():
        try:
            with locked(overlay.with_suffix(".lock"), "waiting for another job to install BLEURT and COMET"):
                if not overlay.is_dir():
                    _install(overlay)
        except OSError as error:
            raise UserError(f"cannot install BLEURT and COMET in {overlay}: {error.strerror}") from None


def _install(overlay: Path) -> None:
    log.info(f"installing the libraries of BLEURT and COMET in {overlay}")
    # Not `publishing`: its flush of each of 9,000 files takes longer than all the rest.
    with tempfile.TemporaryDirectory(dir=overlay.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / overlay.name
        uv_options = ["--python", sys.executable, "--no-deps", "--target", str(draft), "-r", str(PINS)]
        _run_python(
            ["-m", "uv", "pip", "install", "--quiet", *uv_options],
            dict(os.environ),
            f"cannot install the packages of {PINS}. This needs access to a package index",
        )
        # Importing also compiles the modules that are used, which are a small part of those installed.
        _run_python(
            ["-c", _IMPORT_LIBRARIES],
            overlay_variables(draft) | {"PYTHONDONTWRITEBYTECODE": ""},
            f"the packages of {PINS} do not import in this environment",
        )
        draft.rename(overlay)


def _run_python(words: list[str], variables: dict[str, str], failure: str) -> None:
    done = subprocess.run(
        [sys.executable, *words], env=variables, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise UserError("\n".join([f"{failure}:", *done.stderr.splitlines()[-_QUOTED_LINES:]]))


def main() -> int:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        install_metrics()
    except ExpectedError as error:
        log.error(f"error: {error}")
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
