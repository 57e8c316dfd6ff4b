"""Tables, figures and the page, from stored scores. Nothing here imports torch."""

TABLE_FORMATS = ("md", "tsv", "tex")
FIGURE_FORMATS = ("svg", "png", "pdf")

_TABLES = ["main", "break_even", "bleu", "rewards", "tuning", "grids", "students", "timings", "models"]
_TABLES += ["settings", "costs", "cleaning", "provenance"]
NAT_TABLES = ["mrt_risks", "mrt_alpha", "mrt_control", "mrt_settings"]


def table_files(has_nat: bool) -> list[str]:
    """Those that every such study has. What the others need is known only from the stored files."""
    return [f"{name}.{suffix}" for name in _TABLES + NAT_TABLES * has_nat for suffix in TABLE_FORMATS]


def figure_files(has_nat: bool) -> list[str]:
    names = ["quality_speed", *["passes"] * has_nat]
    return [f"{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS]
