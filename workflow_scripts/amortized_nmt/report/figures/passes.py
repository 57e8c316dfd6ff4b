"""Quality against passes."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from amortized_nmt.report import notes
from amortized_nmt.report.figures.chart import Chart, tidy
from amortized_nmt.report.figures.styles import styles_of
from amortized_nmt.report.sweep import Sweep


def quality_against_passes(sweep: Sweep) -> Chart:
    """A row for each of the two tables' groups. The last panel shows what the others are too coarse for."""
    groups = list(dict.fromkeys(tuple(sweep.group(argmax)) for argmax in (False, True)))
    styles, passes = styles_of(sweep.results), sweep.curve_passes
    figure = Figure(figsize=(10, 0.5 + 3.1 * len(groups)), layout="constrained")
    for models, row in zip(groups, figure.subplots(len(groups), 3, squeeze=False), strict=True):
        start = sweep.curve("nat", "test", "chrf++")
        for model in models:
            bleu, chrf = (sweep.curve(model, "test", metric) for metric in ("bleu", "chrf++"))
            lines = [[curve[each].mean for each in passes] for curve in (bleu, chrf)]
            lines.append([chrf[each].mean - start[each].mean for each in passes])
            colour, marker = styles[model]
            for axes, values in zip(row, lines, strict=True):
                axes.plot(
                    passes, values, color=colour, marker=marker, markersize=4, linewidth=1.1, label=model
                )
        if greedy := sweep.results.scores.get(("greedy", "test", "bleu")):
            row[0].axhline(
                greedy.mean, color=styles["greedy"].colour, linestyle="--", linewidth=1, label="greedy"
            )
        for axes, label in zip(row, ("BLEU", "chrF++", "chrF++ over nat"), strict=True):
            axes.set(xlabel="passes", ylabel=label)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            tidy(axes)
        handles = row[0].get_legend_handles_labels()
        row[-1].legend(*handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
    figure.suptitle(f"{sweep.results.data_name}: test set", fontsize=11)
    note = notes.joined(
        "BLEU and chrF++ of the non-autoregressive models, each decoded afresh at every number of passes.",
        notes.seeds_note(sweep.results),
        notes.overlap_note(sweep.results),
    )
    return Chart(f"Quality against passes on {sweep.results.data_name}", note, figure)
