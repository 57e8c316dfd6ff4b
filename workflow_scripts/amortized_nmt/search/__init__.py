"""Run a trained model on token ids. Needs torch and nothing else."""

import os

ENGINE_VERSION = 4
"""Raise it when a change of speed makes earlier timings unfit to stand beside new ones."""

TRITON_SWITCH = "AMORTIZED_NMT_TRITON"


def triton_is_wanted() -> bool:
    """Here, since the workflow asks too, and must not import torch."""
    return os.environ.get(TRITON_SWITCH) == "1"
