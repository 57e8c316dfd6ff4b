"""One reader a format. Each streams a `Document`, and knows nothing of splits or cleaning."""
