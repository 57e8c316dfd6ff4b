"""Read, clean and segment parallel text."""
