"""Tables, figures and the page, from stored scores. Nothing here imports torch."""

TABLE_NAMES = ["main", "bleu", "rewards", "tuning", "timings", "models", "cleaning"]
TABLE_FILES = [f"{name}.{suffix}" for name in TABLE_NAMES for suffix in ("md", "tsv")]
FIGURE_FILES = [f"quality_speed.{suffix}" for suffix in ("svg", "png", "pdf")]
