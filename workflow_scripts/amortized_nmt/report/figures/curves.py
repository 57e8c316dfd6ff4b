"""Training curves: a row of panels for the models trained from scratch, and rows for each other student."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from amortized_nmt.report.figures.chart import Chart, legend_below, legend_height, tidy
from amortized_nmt.report.figures.styles import Style, styles_of
from amortized_nmt.report.notes import joined, polishing_note
from amortized_nmt.report.results import Results

_COLUMNS = 3
_PANELS = {
    "training loss": ["train_loss"],
    "validation BLEU": ["valid_bleu"],
    "validation loss": ["valid_loss"],
    "forward and reverse (dashed) energy": ["forward_energy", "reverse_energy"],
    "validation forward reward": ["valid_forward_reward"],
    "validation reverse reward": ["valid_reverse_reward"],
    "TD error": ["td_error"],
    "real return and predicted value (dashed)": ["real_return", "predicted_value"],
    "gain missed at a step": ["regret"],
    "γ": ["gamma"],
    "masked-token loss": ["masked_loss"],
    "length loss": ["length_loss"],
    "risk of the hypotheses": ["risk"],
}
_NOTE = (
    "A line for each seed, and a dot where the model was kept. Losses, energies and the TD error are means "
    "over training tokens since the previous validation. Rewards and values are means over validation "
    "sentences, in nats; the value and return of q are at the γ of the moment. A model that was validated "
    "only once has no curve."
)


def training_curves(results: Results) -> Chart | None:
    """Models that have the same columns share their panels, apart from `nat`, which starts afresh."""
    groups: dict[tuple[tuple[str, ...], bool], list[dict[str, Any]]] = {}
    models = [model for model in results.summary["models"] if model["curves"]]  # an imported one has none
    if not models:
        return None
    for model in [
        each for each in models if len(each["curves"]["updates"]) > 1
    ] or models:  # one point is no curve
        titles = tuple(title for title, columns in _PANELS.items() if columns[0] in model["curves"])
        groups.setdefault((titles, model["name"] == "nat"), []).append(model)
    rows = [math.ceil(len(titles) / _COLUMNS) for titles, _ in groups]
    legends = [len({model["name"] for model in models}) for models in groups.values()]
    heights = [  # inches
        0.4 + 2 * count + legend_height(entries) * (entries > 1)
        for count, entries in zip(rows, legends, strict=True)
    ]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    styles = styles_of(results)
    parts = figure.subfigures(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for part, count, ((titles, _), models) in zip(parts, rows, groups.items(), strict=True):
        names = list(dict.fromkeys(model["name"] for model in models))
        named = ", ".join(names) if len(names) <= 4 else f"{len(names)} models"
        part.suptitle(f"{named} on {results.data_name}", fontsize=11, fontweight="bold")
        for number, title in enumerate(titles, 1):
            axes = part.add_subplot(count, _COLUMNS, number)
            _draw(axes, title, models, styles)
        if len(names) > 1:
            legend_below(part, axes)
    return Chart(f"Training curves of {results.data_name}", joined(_NOTE, polishing_note(results)), figure)


def _draw(axes: Axes, title: str, models: list[dict[str, Any]], styles: dict[str, Style]) -> None:
    for model in models:
        name, curves, kept = model["name"], model["curves"], model["selected"]
        colour = styles[name].colour
        for column, style in zip(_PANELS[title], ("-", "--"), strict=False):
            axes.plot(curves["updates"], curves[column], style, color=colour, linewidth=1.2, label=name)
            axes.plot(kept["updates"], kept[column], "o", color=colour, markersize=4)
    axes.set_title(title, fontsize=9)
    axes.set_xlabel("updates", fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(labelsize=8)
    tidy(axes)
