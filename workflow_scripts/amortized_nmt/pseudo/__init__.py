"""Decode files of sentences: shards, n-best lists and their winners."""
