"""A figure with its caption, and what all figures share."""

import io
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.transforms import Bbox

from amortized_nmt.report import FIGURE_FORMATS

_LEGEND_COLUMNS = 5
_PLACE_DIGITS = 4  # of a place, as a share of the figure
# No date and fixed ids, so that the same scores give the same file.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SAVING = {"svg.hashsalt": "amortized-nmt", "pdf.fonttype": 42}


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    figure: Figure

    @cached_property
    def files(self) -> dict[str, bytes]:
        """By format."""
        if engine := self.figure.get_layout_engine():  # once, since it takes longer than drawing
            engine.execute(self.figure)
            self.figure.set_layout_engine(None)
            _round_places(self.figure)
        files = {suffix: io.BytesIO() for suffix in FIGURE_FORMATS}
        with matplotlib.rc_context(_SAVING):  # type: ignore[arg-type]
            for suffix, file in files.items():
                self.figure.savefig(file, format=suffix, dpi=150, metadata=_METADATA.get(suffix))
        return {suffix: file.getvalue() for suffix, file in files.items()}


def _round_places(figure: Figure) -> None:
    """The layout solver's last digits vary from run to run, and would reach the files."""
    for axes in figure.axes:
        axes.set_position(Bbox(axes.get_position(original=True).get_points().round(_PLACE_DIGITS)))
    for part in figure.subfigs:
        part.bbox_relative.set_points(part.bbox_relative.get_points().round(_PLACE_DIGITS))
    for title in chain(figure.texts, *(part.texts for part in figure.subfigs)):
        title.set_y(round(title.get_position()[1], _PLACE_DIGITS))


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def legend_height(entries: int) -> float:
    """In inches."""
    return 0.1 + 0.22 * math.ceil(entries / _LEGEND_COLUMNS)


def legend_below(figure: Figure | SubFigure, *panels: Axes) -> None:
    """Each name once, with fewer columns where names are long."""
    lines = {
        name: line for axes in panels for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    fitting = max(1, int(figure.bbox.width / figure.dpi / (0.6 + 0.075 * max(map(len, lines)))))
    rows = math.ceil(len(lines) / fitting)
    columns = math.ceil(len(lines) / rows)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
