"""A generator of synthetic German-English pairs, so that the demo needs no download."""
