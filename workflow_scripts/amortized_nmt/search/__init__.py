"""Run a trained model on token ids. Needs torch and nothing else."""

ENGINE_VERSION = 4
"""Raise it when a change of speed makes earlier timings unfit to stand beside new ones."""
