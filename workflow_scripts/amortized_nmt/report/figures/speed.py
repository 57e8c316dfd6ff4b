"""Quality against speed."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from amortized_nmt.report import notes
from amortized_nmt.report.figures.chart import Chart, legend_below, legend_height, tidy
from amortized_nmt.report.figures.styles import styles_of
from amortized_nmt.report.results import Results


def quality_against_speed(results: Results) -> Chart:
    styles = styles_of(results)
    figure = Figure(figsize=(9, 3.6 + legend_height(len(results.systems))), layout="constrained")
    labels = {"bleu": "BLEU", "reward": f"mean reward (nats, {notes.weights(results)})"}
    speeds = {system: results.speed_of(system) for system in results.systems}
    for axes, (metric, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for system, speed in speeds.items():
            score, (colour, marker) = results.scores[system, "test", metric], styles[system]
            if speed is None:
                axes.axhline(score.mean, color=colour, linestyle="--", linewidth=1.2, label=system)
                continue
            axes.plot([speed, speed], [score.low, score.high], color=colour, linewidth=1.2, alpha=0.7)
            axes.plot(speed, score.mean, marker, color=colour, markersize=7, label=system)
        axes.set_ylabel(label)
        _speed_axis(axes, list(filter(None, speeds.values())))
        tidy(axes)
    legend_below(figure, axes)
    figure.suptitle(f"{results.data_name}: test set, with 95% intervals", fontsize=11)
    note = notes.joined(
        "Up and to the right is better.",
        notes.seeds_note(results),
        f"Bars are 95% intervals over sentences, and {notes.INTERVALS_CAVEAT}.",
        "A dashed line is an outside system, which has no speed." * (None in speeds.values()),
        notes.overlap_note(results),
        notes.devices_note(results),
        "The main table has each system's precision and batch size.",
    )
    return Chart(f"Quality against speed on {results.data_name}", note, figure)


def _speed_axis(axes: Axes, speeds: list[float]) -> None:
    if not speeds:
        axes.set(xticks=[], xlabel="no system was timed")
        return
    axes.set(xscale="log", xlabel="sentences a second", xlim=(min(speeds) / 1.8, max(speeds) * 1.8))
    spread = max(speeds) / min(speeds)
    ticks = (1, 2, 3, 5, 7) if spread < 3 else (1, 3) if spread < 300 else (1,)  # in each power of ten
    axes.xaxis.set_major_locator(LogLocator(subs=ticks))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
