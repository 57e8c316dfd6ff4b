"""A user's own translations, as those of a system."""

from pathlib import Path

from amortized_nmt.corpus.text import count_lines, read_lines, write_lines
from amortized_nmt.errors import UserError


def adopt_translations(file: Path, sources: Path, text: Path) -> None:
    lines, wanted = list(read_lines(file, option="")), count_lines(sources)
    if len(lines) != wanted:
        raise UserError(
            f"{file} has {len(lines):,} lines, but set {sources.stem} has {wanted:,}: they must be aligned"
        )
    write_lines(text, lines)
