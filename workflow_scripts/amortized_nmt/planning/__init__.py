"""What a study will cost, before it runs."""

import amortized_nmt.training.compat  # noqa: F401  (must run before any import of fairseq)
