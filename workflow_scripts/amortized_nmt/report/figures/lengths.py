"""Output length and repetition in buckets of source length."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from amortized_nmt.report import notes
from amortized_nmt.report.figures.chart import Chart, legend_below, legend_height, tidy
from amortized_nmt.report.figures.styles import Style, styles_of
from amortized_nmt.report.results import Bucket, Results
from amortized_nmt.report.tables.translations import BUCKET_MEASURES
from amortized_nmt.systems import REFERENCE

_SPREAD = 0.7  # of the room between two buckets


def by_source_length(results: Results, measure: str) -> Chart | None:
    """A panel for each test set."""
    if not results.lengths:
        return None
    title, explanation, _ = BUCKET_MEASURES[measure]
    height = 0.3 + 3 * len(results.lengths) + legend_height(len(results.systems) + 1)
    figure, styles = Figure(figsize=(9, height), layout="constrained"), styles_of(results)
    panels = figure.subplots(len(results.lengths), squeeze=False)[:, 0]
    for axes, (split, systems) in zip(panels, results.lengths.items(), strict=True):
        _draw(axes, systems, measure, styles)
        axes.set_title(f"set: {split}", fontsize=10)
        axes.set_ylabel(title.lower())
    legend_below(figure, *panels)
    figure.suptitle(results.data_name, fontsize=11)
    note = f"{explanation} {notes.seeds_note(results)} A mark is missing where there is nothing to count."
    return Chart(f"{title} by source length on {results.data_name}", note, figure)


def _draw(axes: Axes, systems: dict[str, list[Bucket]], measure: str, styles: dict[str, Style]) -> None:
    """Marks side by side, since lines this close would hide each other and a bar cannot show a true 0."""
    for number, (system, buckets) in enumerate(systems.items()):
        places = [place + _SPREAD * ((number + 0.5) / len(systems) - 0.5) for place in range(len(buckets))]
        values = [math.nan if (value := getattr(each, measure)) is None else value for each in buckets]
        colour, marker = styles[system]
        axes.vlines(places, 0, values, color=colour, linewidth=1.2)
        hollow = "white" if system == REFERENCE else colour
        axes.plot(places, values, marker, color=colour, mfc=hollow, ms=5, label=system, clip_on=False)
    axes.set_xticks(range(len(buckets)), [f"{each.span}\nn = {each.sentences:,.0f}" for each in buckets])
    axes.set(
        xlabel="source length in subwords (n sentences)", xlim=(-0.5, len(buckets) - 0.5), ylim=(0, None)
    )
    if measure == "token_rep":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes)
    axes.grid(False, axis="x")
