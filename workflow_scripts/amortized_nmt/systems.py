"""The systems that a study can compare. Rules, evaluation and the report all read this list."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["greedy", "beam", "bsr"]


@dataclass(frozen=True)
class System:
    model: str  # its folder under models/seed<N>/
    method: Method
    description: str
    colour: str  # from the Okabe-Ito palette, which colour-blind readers can tell apart
    marker: str  # matplotlib's name for a shape


SYSTEMS = {
    "greedy": System("forward", "greedy", "the forward teacher, decoded greedily", "#000000", "o"),
    "beam": System("forward", "beam", "the forward teacher, with beam search", "#56B4E9", "s"),
    "bsr": System(
        "forward", "bsr", "a beam of the forward teacher, reranked by the reverse one", "#D55E00", "D"
    ),
    "kd": System("kd", "greedy", "a greedy student distilled from bsr", "#009E73", "^"),
    "kd_beam": System(
        "kd_beam", "greedy", "a greedy student distilled from beam, the control", "#CC79A7", "v"
    ),
    "il": System(
        "il", "greedy", "kd, tuned by imitation learning on both teachers' energies", "#0072B2", "P"
    ),
    "q": System("q", "greedy", "the forward teacher, tuned by Q learning on the reward", "#E69F00", "X"),
}

REFERENCE = "reference"
"""The corpus's own translations. They get rewards, and no BLEU or speed."""
