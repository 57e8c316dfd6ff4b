"""Bring in models that stock fairseq trained."""
