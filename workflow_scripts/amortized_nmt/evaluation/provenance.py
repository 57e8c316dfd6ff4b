"""Which code made a study."""

import json
import subprocess
from importlib.metadata import distribution, version

import amortized_nmt
from amortized_nmt.packaged import WORKFLOW

_LIBRARIES = ("fairseq", "torch", "sacrebleu", "sentencepiece", "snakemake", "ctranslate2")


def versions() -> dict[str, str]:
    return {"amortized-nmt": amortized_nmt.__version__, **{name: version(name) for name in _LIBRARIES}}


def commit() -> str | None:
    """Of the clone that the package runs from, or of the git URL that it was installed from."""
    if not (WORKFLOW / ".git").exists():
        origin = json.loads(distribution("amortized-nmt").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    words = [
        "git",
        "-C",
        str(WORKFLOW),
        "describe",
        "--always",
        "--abbrev=40",
        "--exclude=*",
        "--dirty=, with changes",
    ]
    try:
        return subprocess.run(words, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
