"""A table of the report, as cells of text."""

from dataclasses import dataclass

from amortized_nmt.report.results import Results


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # leading columns of names; the rest hold numbers
    bold: frozenset[tuple[int, int]] = frozenset()  # by row and column

    def markdown(self) -> str:
        """Padded, so that it also reads well in a terminal."""
        rows = [
            [f"**{cell}**" if (number, column) in self.bold else cell for column, cell in enumerate(row)]
            for number, row in enumerate(self.rows)
        ]
        widths = [max(3, *map(len, column)) for column in zip(self.header, *rows, strict=True)]
        aligns = ["<" if index < self.labels else ">" for index in range(len(widths))]
        rule = [
            "-" * (width - 1) + {"<": "-", ">": ":"}[align]
            for width, align in zip(widths, aligns, strict=True)
        ]
        lines = [
            " | ".join(
                f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True)
            )
            for row in [self.header, rule, *rows]
        ]
        return "\n".join([f"**{self.title}**", "", *(f"| {line} |" for line in lines), "", self.note, ""])


def intervals_note(results: Results) -> str:
    seeds = len(results.summary["seeds"])
    over = "One seed" if seeds == 1 else f"Means over {seeds} seeds"
    return (
        f"{over}. Square brackets hold 95% intervals from {results.summary['bootstrap_samples']:,} bootstrap "
        "resamples of the sentences; they do not cover the variation between training runs."
    )
