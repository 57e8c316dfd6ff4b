"""Amortized noisy-channel machine translation."""

__version__ = "0.1.0"
