"""A stored file of rewards, at the tuned weights."""

from pathlib import Path

import numpy

from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.stored.tuned import Tuned


def read_rewards(path: Path, tuned: Tuned) -> dict[str, numpy.ndarray]:
    """Each part and `reward`, for every line. NaN stands for an empty source."""
    rows, (gamma, lm_weight) = read_tsv(path), tuned.weights
    parts = {name: numpy.array([float(row[name] or "nan") for row in rows]) for name in rows[0]}
    total = parts["forward_reward"] + gamma * parts["reverse_reward"]
    return parts | {"reward": total + lm_weight * parts["lm_reward"] if lm_weight else total}
