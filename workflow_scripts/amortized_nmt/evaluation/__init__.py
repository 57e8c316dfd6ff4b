"""Metrics, tuning, intervals and speed."""
