"""Quality against speed."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from amortized_nmt.report.results import Results
from amortized_nmt.report.styles import styles_of
from amortized_nmt.stored.atomic import publishing

_LEGEND_COLUMNS = 7


def quality_against_speed(results: Results) -> Figure:
    styles, legend_rows = styles_of(results), math.ceil(len(results.systems) / _LEGEND_COLUMNS)
    figure = Figure(figsize=(9, 3.7 + 0.22 * legend_rows), layout="constrained")
    labels = {"bleu": "BLEU", "reward": f"mean reward (nats, γ = {results.summary['tuned']['gamma']:g})"}
    speeds = {
        system: results.scores[system, "test", "sentences_per_second"].mean for system in results.systems
    }
    for axes, (metric, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for system, speed in speeds.items():
            score, style = results.scores[system, "test", metric], styles[system]
            axes.plot([speed, speed], [score.low, score.high], color=style.colour, linewidth=1.2, alpha=0.7)
            axes.plot(speed, score.mean, style.marker, color=style.colour, markersize=7, label=system)
        axes.set(xscale="log", xlabel="sentences a second", ylabel=label)
        axes.set_xlim(min(speeds.values()) / 1.8, max(speeds.values()) * 1.8)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=math.ceil(len(speeds) / legend_rows),
        frameon=False,
    )
    figure.suptitle(f"{results.data_name}: test set, with 95% intervals", fontsize=11)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    # No date and fixed ids, so that the same scores give the same file.
    metadata = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}.get(path.suffix)
    with publishing(path) as draft, matplotlib.rc_context({"svg.hashsalt": path.stem, "pdf.fonttype": 42}):
        figure.savefig(draft, dpi=150, metadata=metadata)
