"""BLEURT and COMET, run by their own libraries in a process of their own."""
