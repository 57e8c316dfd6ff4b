"""Tables, figures and the page, from stored scores. Nothing here imports torch."""

TABLE_NAMES = ["main", "bleu", "rewards", "tuning", "grids", "students", "timings", "models", "cleaning"]
TABLE_FILES = [f"{name}.{suffix}" for name in TABLE_NAMES for suffix in ("md", "tsv")]
FIGURE_FILES = [
    f"{name}.{suffix}" for name in ("quality_speed", "curves") for suffix in ("svg", "png", "pdf")
]
