"""The one place that adapts and launches fairseq."""

from amortized_nmt.training import compat  # noqa: F401  (must run before any import of fairseq)
