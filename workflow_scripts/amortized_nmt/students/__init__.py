"""Students that start from a trained model. Each algorithm is a fairseq task and criterion in one file."""

import amortized_nmt.training.compat  # noqa: F401  (must run before any import of fairseq)
