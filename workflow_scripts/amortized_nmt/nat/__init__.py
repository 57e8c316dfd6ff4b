"""Training of the non-autoregressive model. It is decoded by `search/refinement.py`."""

import amortized_nmt.training.compat  # noqa: F401  (must run before any import of fairseq)
