"""Test sets that join a study after its training corpus was cleaned."""

from collections.abc import Sequence
from pathlib import Path

from amortized_nmt.corpus.cleaning import comparable
from amortized_nmt.corpus.text import read_lines, read_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.stored.atomic import read_json, write_json


def sets_to_remove(record: Path, names: list[str], source: str) -> list[str]:
    """Those of `names` that the study began with. Cleaning for a later one would retrain everything."""
    if record.exists():
        return [name for name in names if name in read_json(record)]
    corpus = record.parent
    # A study from before there were records, or costs, was cleaned for every set that it has.
    if (corpus / "cleaning.json").exists() and not (corpus.parent / "costs").exists():
        return [name for name in names if (corpus / f"{name}.{source}").exists()]
    return names


def check_overlap(
    name: str,
    test: list[Path],
    train: list[Path],
    allowed: bool,
    record: Path,
    counts: Path,
    more_sources: Sequence[Path] = (),
    more_targets: Sequence[Path] = (),
) -> None:
    """Count the test pairs with a side in training. With none, cleaning for this set would change nothing."""
    pairs = [[comparable(side) for side in pair] for pair in read_pairs(test[0], test[1])]
    wanted = [set(side) - {""} for side in zip(*pairs, strict=True)]
    seen = [
        wanted[side].intersection(
            comparable(line) for text in (train[side], *more) for line in read_lines(text)
        )
        for side, more in enumerate([more_sources, more_targets])
    ]
    lines = [
        number for number, (source, target) in enumerate(pairs, 1) if source in seen[0] or target in seen[1]
    ]
    problem = (
        f"{len(lines):,} of the {len(pairs):,} pairs of the test set {name} have a side in the training data"
    )
    if lines and not allowed:
        raise UserError(
            f"{problem}, the first on line {lines[0]}. To score it even so, with a note in the report, "
            f"add {name} to corpus.allow_overlap. To remove them and train every model again, delete {record}"
        )
    if lines:
        log.warning(f"warning: {problem}")
    write_json(counts, {"pairs": len(lines)})
