"""Where the Snakefile, rules and presets are: beside the installed package, or at the top of a clone."""

from pathlib import Path

_SITE = Path(__file__).resolve().parents[1]
_INSTALLED = _SITE / "amortized_nmt_workflow"

WORKFLOW = _INSTALLED if _INSTALLED.is_dir() else _SITE.parent
