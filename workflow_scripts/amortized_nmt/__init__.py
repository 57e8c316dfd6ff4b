"""Amortized noisy-channel machine translation."""

from typing import TYPE_CHECKING, Any

from amortized_nmt.errors import UserError

if TYPE_CHECKING:
    from amortized_nmt.api import load

__version__ = "0.1.0"
__all__ = ["UserError", "load"]


def __getattr__(name: str) -> Any:
    """`load` is imported on use, because torch is slow to load and most of the package does without it."""
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from amortized_nmt.api import load

    return load
