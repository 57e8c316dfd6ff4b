"""A table as LaTeX that needs only booktabs, graphicx and T1 font encoding."""

import math
import re
from itertools import accumulate, pairwise

from amortized_nmt.report.table import Table, visible

_PLAIN = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "†": r"\dag{}",
    "→": r"$\rightarrow$",
    "−": "$-$",
    "′": "$'$",
}
_SYMBOLS = {"α": r"$\alpha$", "γ": r"$\gamma$"}  # on their own; in a Greek word they are letters
_IN_T1 = re.compile("(?![ĦħĸĿŀŉŦŧſ\xad])[ -~\xa0-\u017fȘșȚț–—‘’‚“”„‹›…€]")
_CHARACTER_MACRO = r"\providecommand{\nmtchar}[2]{\ifdefined\Umathchar#2\else[U+#1]\allowbreak\fi}"
_CODE_WIDTH = len("[U+0000]")

# In characters and lines of \small type, with room to spare on the article class's page.
_WIDEST_UNWRAPPED, _WRAPPED_WIDTH, _LONGEST_CELL = 60, 45, 1600
_LONGEST_WORD, _LINES_A_PART = 20, 36
_PARTS_IN_WAITING = 10  # LaTeX fails when it holds too many floats


def latex(table: Table, label: str) -> str:
    """A float cannot break across pages, so a tall table comes in parts."""
    wrapped = {
        column
        for row in table.rows
        for column, cell in enumerate(row)
        if _width(cell) > _WIDEST_UNWRAPPED and (column < table.labels or table.prose)
    }
    parts = _parts(table, wrapped)
    kind = "table*" if wrapped else "table"  # in one of two columns, wrapped text would outgrow the page
    lines = []
    for number, rows in enumerate(parts, 1):
        count = f" ({number} of {len(parts)})" * (len(parts) > 1)
        lines += [
            rf"\begin{{{kind}}}[htbp]",
            r"\centering\small",
            rf"\caption{{{escape(table.title)}{count}}}",
            *[rf"\label{{tab:{label}}}"] * (number == 1),
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *_tabular(table, rows, wrapped),
            r"}\par\smallskip",
            *[rf"{{\footnotesize\raggedright {escape(table.note)}\par}}"] * (number == len(parts)),
            rf"\end{{{kind}}}",
            *[r"\clearpage"] * (number % _PARTS_IN_WAITING == 0),
        ]
    macro = [_CHARACTER_MACRO] * any(r"\nmtchar" in line for line in lines)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx} and, in pdfTeX only, \usepackage[T1]{fontenc}.",
            *macro,
            *lines,
            "",
        ]
    )


def escape(text: str) -> str:
    text, pieces, unbroken = visible(text), [], 0
    for before, character, after in zip(f" {text}", text, f"{text[1:]} ", strict=False):
        if character in _SYMBOLS and not (before.isalpha() or after.isalpha()):
            pieces.append(_SYMBOLS[character])
        elif character in _PLAIN or _IN_T1.match(character):
            pieces.append(_PLAIN.get(character, character))
        else:
            pieces.append(rf"\nmtchar{{{ord(character):04X}}}{{{character}}}")
        if character + after in ("--", ",,", "–-", "‘‘", "’’", "!‘", "?‘"):  # TeX would join them
            pieces.append(r"\kern0pt{}")
        unbroken = 0 if character == " " else unbroken + 1
        if unbroken >= _LONGEST_WORD and after != " " and (unbroken % _LONGEST_WORD == 0 or character == "|"):
            pieces.append(r"\allowbreak{}")
    return "".join(pieces)


def _widths(text: str) -> list[int]:
    known = _PLAIN | _SYMBOLS
    return [1 if each in known or _IN_T1.match(each) else _CODE_WIDTH for each in text]


def _width(text: str) -> int:
    return min(sum(_widths(text)), _LONGEST_CELL)


def _within_a_page(cell: str) -> str:
    kept = sum(width <= _LONGEST_CELL for width in accumulate(_widths(cell)))
    return cell if kept == len(cell) else f"{cell[:kept]}… [cut to fit the page]"


def _parts(table: Table, wrapped: set[int]) -> list[list[int]]:
    """The numbers of each part's rows. A block stays together where it fits in one part."""
    heights = [
        max([1, *(math.ceil(_width(row[column]) / _WRAPPED_WIDTH) for column in wrapped)])
        for row in table.rows
    ]
    blocks: list[list[int]] = []
    for number in range(len(table.rows)):
        if table.begins_block(number):
            blocks.append([])
        blocks[-1].append(number)

    def fits(rows: list[int]) -> bool:
        return sum(heights[number] for number in rows) <= _LINES_A_PART

    parts: list[list[int]] = [[]]
    for block in blocks:
        for rows in [block] if fits(block) else [[number] for number in block]:
            if parts[-1] and not fits(parts[-1] + rows):
                parts.append([])
            parts[-1] += rows
    return parts


def _tabular(table: Table, rows: list[int], wrapped: set[int]) -> list[str]:
    columns = "".join(
        r"p{0.7\linewidth}" if column in wrapped else "l" if column < table.labels else "r"
        for column in range(len(table.header))
    )
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *_group_headings(table)]
    lines.append(_line(list(map(escape, table.header))))
    for number in rows:
        first = number == rows[0] or table.begins_block(number)
        cells = [_cell(table, number, column, column in wrapped) for column in range(len(table.header))]
        lines += [r"\midrule"] * first + [
            _line(cells if first else [""] * table.block + cells[table.block :])
        ]
    return [*lines, r"\bottomrule", r"\end{tabular}%"]


def _group_headings(table: Table) -> list[str]:
    if not table.groups:
        return []
    headings = [rf"\multicolumn{{{count}}}{{c}}{{{escape(name)}}}" for name, count in table.groups]
    ends = list(accumulate((count for _, count in table.groups), initial=table.labels))
    rules = (rf"\cmidrule(lr){{{before + 1}-{last}}}" for before, last in pairwise(ends))
    return [_line([""] * table.labels + headings), " ".join(rules)]


def _cell(table: Table, number: int, column: int, wrapped: bool) -> str:
    text = _within_a_page(table.rows[number][column])
    cell = escape(re.sub(r"(?<!\w)-(?=\d)", "−", text) if column >= table.labels else text)
    if (number, column) in table.bold:
        cell = rf"\textbf{{{cell}}}"
    return rf"\raggedright {cell}" if wrapped else cell


def _line(cells: list[str]) -> str:
    """A leading [ or * would be an argument of the line before. \\raggedright takes \\\\ for itself."""
    line = " & ".join(cells)
    return (
        "{}" * line.startswith(("[", "*"))
        + line
        + (r" \tabularnewline" if r"\raggedright" in line else r" \\")
    )
