"""Tab-separated tables of names and numbers."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from amortized_nmt.stored.atomic import publishing_text


def write_tsv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers keep every digit, and None is an empty cell."""
    with publishing_text(path) as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def read_tsv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))
