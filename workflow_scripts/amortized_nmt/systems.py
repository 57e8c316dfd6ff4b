"""The systems that a study can compare. Rules, evaluation and the report all read this list."""

import re
from dataclasses import dataclass, replace
from typing import Literal

Method = Literal["greedy", "beam", "bsr", "refine", "export", "external"]


@dataclass(frozen=True)
class System:
    model: str  # its folder under models/seed<N>/; empty for an outside system
    method: Method
    description: str
    colour: str  # mostly from the Okabe-Ito palette, which colour-blind readers can tell apart
    marker: str  # matplotlib's name for a shape
    passes: int | None = None  # of refinement, where the system's name gives them
    precision: str | None = None  # of an export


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
    "rl": System("rl", "greedy", "the forward teacher, tuned on its own outputs' reward", "#8A2BE2", "*"),
}

DEFAULT_SYSTEMS = ["greedy", "beam", "bsr", "kd", "kd_beam", "il", "q"]
"""The paper's. A study that names none keeps these, whatever a release adds."""

REFERENCE = "reference"
"""The corpus's own translations. They get rewards, and no BLEU or speed."""

DISTILLED_FROM = {"kd": "bsr", "kd_beam": "beam"}

Q_VARIANTS = {f"q_{kind}": kind for kind in ("references", "bsr", "ensemble")}
"""`q` at its chosen settings, with one more kind of trajectory."""

EXPORTS = {
    f"{name}_{precision}": replace(
        system,
        method="export",
        description=f"{name}, exported to CTranslate2 in {precision}",
        precision=precision,
    )
    for name, system in SYSTEMS.items()
    for precision in ("fp32", "int8")
    if system.method == "greedy"
}
EXTERNAL = "external_"

_NON_AUTOREGRESSIVE = re.compile(r"(?P<model>nat(?:_[\w-]+?)??)(?:_p(?P<passes>[1-9]\d{0,8}))?", re.ASCII)


def system_named(name: str) -> System | None:
    """Of any kind. `nat` and `nat_<variant>` may end in `_p<passes>`."""
    if name in Q_VARIANTS:
        description = f"q, with more trajectories of the kind {Q_VARIANTS[name]}"
        return replace(SYSTEMS["q"], model=name, description=description)
    if name.startswith(EXTERNAL):
        return System("", "external", "translations made outside this study", "#555555", "*")
    if not (parts := _NON_AUTOREGRESSIVE.fullmatch(name)):
        return SYSTEMS.get(name) or EXPORTS.get(name)
    model, passes = parts["model"], int(parts["passes"]) if parts["passes"] else None
    if passes:
        description = f"{model}, decoded in {passes} pass{'es' * (passes > 1)}"
    elif model == "nat":
        description = "a non-autoregressive masked language model, decoded by iterative refinement"
    else:
        description = "nat, fine-tuned: see the table of non-autoregressive models"
    return System(model, "refine", description, "#332288", "h", passes)
