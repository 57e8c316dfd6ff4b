"""A table of the report, as cells of text, and its forms for people and for spreadsheets."""

import re
from dataclasses import dataclass
from pathlib import Path

from amortized_nmt.stored.tables import write_tsv

# Controls, line separators and direction overrides, which would break a row or reorder its neighbours.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# An underscore inside a word, and brackets that begin no link, are plain text as they are.
_MARKDOWN = re.compile(r"[\\`*&~$]|<(?! )|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|:(?=//)")
_MOST_PADDING = 60


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # leading columns of names; the rest hold numbers
    bold: frozenset[tuple[int, int]] = frozenset()  # by row and column
    groups: tuple[tuple[str, int], ...] = ()  # headings over the numbers, each with its count of columns
    block: int = 0  # leading columns that a run of rows shares
    prose: bool = False  # whether the last column is free text

    @property
    def flat_header(self) -> list[str]:
        """For the formats that have one line of headings."""
        over = [""] * self.labels + [f"{name}: " for name, count in self.groups for _ in range(count)]
        return [a + b for a, b in zip(over, self.header, strict=True)] if self.groups else self.header

    def begins_block(self, number: int) -> bool:
        return number == 0 or self.rows[number][: self.block] != self.rows[number - 1][: self.block]

    def markdown(self) -> str:
        """Padded, so that it also reads well in a terminal."""
        header, *rows = (
            [_markdown(cell).replace("|", r"\|") for cell in row] for row in [self.flat_header, *self.rows]
        )
        for number, column in self.bold:
            rows[number][column] = f"**{rows[number][column]}**"
        widths = [min(_MOST_PADDING, max(3, *map(len, column))) for column in zip(header, *rows, strict=True)]
        aligns = ["<" if index < self.labels else ">" for index in range(len(widths))]
        rule = [
            "-" * (width - 1) + {"<": "-", ">": ":"}[align]
            for width, align in zip(widths, aligns, strict=True)
        ]
        lines = [
            " | ".join(
                f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True)
            )
            for row in [header, rule, *rows]
        ]
        body = (f"| {line} |" for line in lines)
        return "\n".join([f"**{_markdown(self.title)}**", "", *body, "", _markdown(self.note), ""])

    def write_tsv(self, path: Path) -> None:
        rows = [list(map(visible, row)) for row in self.rows]
        for row in rows if self.prose else []:
            row[-1] = _spreadsheet_text(row[-1])
        write_tsv(path, self.flat_header, rows)


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda found: f"[U+{ord(found[0]):04X}]", text)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text))


def _spreadsheet_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from taking the cell for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) else cell
