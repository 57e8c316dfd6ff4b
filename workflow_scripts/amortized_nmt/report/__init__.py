"""Tables, figures and the page, from stored scores. Nothing here imports torch."""

_TABLES = ["main", "bleu", "rewards", "tuning", "grids", "students", "timings", "models", "costs", "cleaning"]
_NAT_TABLES = ["mrt_risks", "mrt_alpha", "mrt_control", "mrt_settings"]


def table_files(has_nat: bool) -> list[str]:
    return [f"{name}.{suffix}" for name in _TABLES + _NAT_TABLES * has_nat for suffix in ("md", "tsv")]


def figure_files(has_nat: bool) -> list[str]:
    names = ["quality_speed", "curves", *["passes"] * has_nat]
    return [f"{name}.{suffix}" for name in names for suffix in ("svg", "png", "pdf")]
