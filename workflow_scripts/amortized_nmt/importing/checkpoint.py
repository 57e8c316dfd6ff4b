"""Read a fairseq checkpoint of any age as plain data. Nothing that it names is ever imported or called."""

import argparse
import collections
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amortized_nmt.errors import UserError

# Meters, settings and numbers come from these. Each gets an inert stand-in.
_HARMLESS = ("fairseq.", "omegaconf.", "typing.", "numpy.", "pathlib.")
_PLAIN_TYPES = {f"builtins.{name}" for name in ("list", "int", "float", "str", "bool", "tuple", "frozenset")}
_PLAIN_TYPES |= {"collections.deque", "datetime.timedelta"}
# torch can list the names in a zip file only. These are those of the checkpoints before it.
_OLD_NAMES = [
    *(
        f"fairseq.{module}.{kind}Meter"
        for module in ("meters", "logging.meters")
        for kind in ("Average", "Time", "Stopwatch")
    ),
    *("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "pathlib.PosixPath"),
]


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]
    settings: dict[str, Any]  # of the model and its task, under the names of fairseq's flags


class _StandIn:
    state: Any = None

    def __new__(cls, *_: Any) -> "_StandIn":
        return object.__new__(cls)

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_checkpoint(path: Path) -> Checkpoint:
    with path.open("rb"):  # a missing file is reported as such
        pass
    try:
        names = (
            torch.serialization.get_unsafe_globals_in_checkpoint(path)
            if zipfile.is_zipfile(path)
            else _OLD_NAMES
        )
        harmless = [name for name in names if name.startswith(_HARMLESS) or name in _PLAIN_TYPES]
        allowed = [argparse.Namespace, collections.defaultdict, dict]
        with torch.serialization.safe_globals(
            [*allowed, *((type("StandIn", (_StandIn,), {}), name) for name in harmless)]
        ):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"it calls {named[1]}, so" if named else "it is no checkpoint, or"
        raise UserError(f"{path} is refused: {cause} loading it would run code") from None
    except (RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged or incomplete, or is no checkpoint") from None
    content = content if isinstance(content, dict) else {}
    config, weights = _plain(content.get("cfg")), content.get("model")
    if isinstance(config, dict) and isinstance(config.get("model"), dict):
        task = config.get("task") or {}
        settings = {**task, **_flat(config["model"]), "task": task.get("_name") or task.get("task")}
        settings |= {name: task.get(name) or settings.get(name) for name in ("source_lang", "target_lang")}
    else:
        settings = _plain(content.get("args"))
    if not isinstance(settings, dict) or not isinstance(weights, Mapping):
        raise UserError(f"{path} is not a fairseq checkpoint: it lacks a model or its settings")
    return Checkpoint({name: each for name, each in weights.items() if isinstance(each, Tensor)}, settings)


def _plain(value: Any) -> Any:
    """Without the wrappers of argparse and omegaconf."""
    if isinstance(value, _StandIn):
        state = value.state if isinstance(value.state, dict) else {}
        return _plain(state.get("_content", state.get("_val")))
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    return {name: _plain(each) for name, each in value.items()} if isinstance(value, dict) else value


def _flat(model: dict[str, Any]) -> dict[str, Any]:
    """`fairseq-hydra-train` has encoder.layers where `fairseq-train` has encoder_layers."""
    flat = {name: each for name, each in model.items() if not isinstance(each, dict)}
    for block in ("encoder", "decoder", "quant_noise"):
        flat |= {f"{block}_{name}": each for name, each in (model.get(block) or {}).items()}
    return flat
