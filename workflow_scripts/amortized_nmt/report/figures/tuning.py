"""Validation BLEU of bsr over γ and b."""

import numpy
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from amortized_nmt.report.figures.chart import Chart
from amortized_nmt.report.notes import tuning_note
from amortized_nmt.report.results import Results


def tuning_surface(results: Results) -> Chart | None:
    if not (surface := results.tuning_surface):
        return None
    beams, gammas = results.tuning_axes
    figure = Figure(figsize=(max(7, 2 + 0.6 * len(gammas)), 1.6 + 0.32 * len(beams)), layout="constrained")
    axes = figure.subplots()
    scores = [[surface[beam, gamma] for gamma in gammas] for beam in beams]
    mesh = axes.pcolormesh(scores, cmap="cividis")
    figure.colorbar(mesh, label="validation BLEU")
    tuned = results.summary["tuned"]
    lowest, highest = min(surface.values()), max(surface.values())
    for (beam, gamma), score in surface.items():
        x, y = gammas.index(gamma) + 0.5, beams.index(beam) + 0.5
        ink = "black" if score - lowest > 0.55 * (highest - lowest) else "white"
        axes.text(x, y, f"{score:.2f}", color=ink, ha="center", va="center", fontsize=8, in_layout=False)
        if (beam, gamma) == (tuned["beam"], tuned["gamma"]):
            axes.add_patch(
                Rectangle((x - 0.44, y - 0.4), 0.88, 0.8, fill=False, edgecolor=ink, linewidth=1.5)
            )
    axes.set_xticks(numpy.arange(len(gammas)) + 0.5, [f"{gamma:g}" for gamma in gammas])
    axes.set_yticks(numpy.arange(len(beams)) + 0.5, list(map(str, beams)))
    axes.set(xlabel="γ", ylabel="beam b")
    figure.suptitle(f"bsr on {results.data_name}", fontsize=11)
    note = tuning_note(results) + " The frame marks that pair." * ((tuned["beam"], tuned["gamma"]) in surface)
    return Chart(f"Tuning surface of {results.data_name}", note, figure)
