"""Make fairseq 0.12.2 work on Python 3.11, numpy 2 and a current torch. Import this before fairseq.

Nothing here changes what fairseq computes.
"""

import argparse
import collections
import dataclasses
import inspect
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy
import torch

from amortized_nmt.training import config_speed

_FAST_PATH_COPIES = [
    f"{layer}_{part}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for part in ("weight", "bias")
]


@contextmanager
def _hashable_dataclasses() -> Iterator[None]:
    """Python 3.11 refuses unhashable defaults, and fairseq and hydra use dataclasses as defaults."""
    original = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda later: dataclass(later, **options)
        made = original(cls, **options)
        if made.__hash__ is None and made.__module__.startswith(("fairseq", "hydra")):
            made.__hash__ = object.__hash__
        return made

    with mock.patch.object(dataclasses, "dataclass", dataclass):
        yield


def _remove_encoder_fast_path() -> None:
    """It crashes on a current torch, and keeps second copies of the weights that get no gradient."""
    from fairseq.modules.transformer_layer import TransformerEncoderLayerBase as Layer

    original_init = Layer.__init__

    def init(self: Any, *arguments: Any, **options: Any) -> None:
        original_init(self, *arguments, **options)
        self.can_use_fastpath = False
        for name in _FAST_PATH_COPIES:
            delattr(self, name)

    def load(self: Any, state: dict[str, torch.Tensor], prefix: str, *arguments: Any) -> None:
        for name in _FAST_PATH_COPIES:
            state.pop(prefix + name, None)
        torch.nn.Module._load_from_state_dict(self, state, prefix, *arguments)

    Layer.__init__, Layer._load_from_state_dict = init, load


def _keep_optimisers_from_the_compiler() -> None:
    """Their guards against `torch.compile` import it, which takes a fifth of a small training job."""
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict"):
        setattr(torch.optim.Optimizer, name, inspect.unwrap(getattr(torch.optim.Optimizer, name)))


if not hasattr(numpy, "compat"):
    vars(numpy)["compat"] = types.SimpleNamespace(long=int)
config_speed.install()
with _hashable_dataclasses():
    import fairseq  # noqa: F401
_remove_encoder_fast_path()
_keep_optimisers_from_the_compiler()
# Checkpoints load under torch's guard against running code; these are all they hold besides tensors.
torch.serialization.add_safe_globals([argparse.Namespace, collections.defaultdict, dict])
