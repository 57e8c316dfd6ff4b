"""What a study was made from: its data, settings and software."""

import json
from collections.abc import Iterator
from typing import Any

from amortized_nmt.report import notes
from amortized_nmt.report.results import Results
from amortized_nmt.report.table import Table

_PAIR_DROPPED_BECAUSE = {
    "empty": "a side is empty",
    "in_test": "a side is in a test set",
    "in_valid": "a side is in the validation set",
    "duplicate": "the pair came before",
    "too_long": "a side is too long",
    "length_ratio": "the lengths are too unequal",
    "too_many_words": "a side has too many words",
    "word_ratio": "the word counts are too unequal",
    "held_out": "set aside for validation or test",
}
_LINE_DROPPED_BECAUSE = {
    "empty": "it is empty",
    "in_test": "it is in a test set",
    "in_valid": "it is in the validation set",
    "duplicate": "it came before",
    "too_long": "it is too long",
    "too_many_words": "it has too many words",
}


def cleaning(results: Results) -> Table:
    counts = results.summary["cleaning"]
    note = notes.joined(
        "A pair is counted under the first reason that applies. Validation and test sets are never filtered.",
        notes.overlap_note(results),
    )
    rows = _count_rows(counts, _PAIR_DROPPED_BECAUSE)
    return Table(f"Training pairs of {results.data_name}", note, ["pairs", "count"], rows)


def monolingual(results: Results) -> Table | None:
    if not (counts := results.summary["cleaning"].get("monolingual")):
        return None
    note = "A line is counted under the first reason that applies."
    rows = _count_rows(counts, _LINE_DROPPED_BECAUSE)
    return Table(f"Monolingual sources of {results.data_name}", note, ["lines", "count"], rows)


def _count_rows(counts: dict[str, Any], reasons: dict[str, str]) -> list[list[str]]:
    dropped = {f"dropped: {reasons.get(name, name)}": count for name, count in counts["dropped"].items()}
    named = {"read": counts["read"], **dropped, "kept": counts["kept"]}
    return [[name, f"{count:,}"] for name, count in named.items()]


def provenance(results: Results) -> Table:
    summary = results.summary
    learned = summary.get("learned_metrics", {})

    def devices(key: str) -> str:
        return "; ".join(dict.fromkeys(each["device"] for each in summary[key] if "device" in each))

    rows = [
        ["run", "commit", summary.get("commit") or "not on record"],
        ["run", "seeds", ", ".join(map(str, summary["seeds"]))],
        ["run", "trained on", devices("models")],
        ["run", "timed on", devices("timings")],
        *(["checkpoint", metric, checkpoint] for metric, checkpoint in learned.items()),
        *(["version", name, version] for name, version in summary["versions"].items()),
        *(["input", each["name"], each["sha256"]] for each in summary.get("inputs", [])),
        *(["stored", name, checksum] for name, checksum in summary.get("checksums", {}).items()),
    ]
    note = (
        "The commit and the versions are those that summed up the run; its models may be older. "
        "Checksums are SHA-256: of the files that the corpus was read from, and of those behind this report."
    )
    title, known = f"Provenance of {results.data_name}", [row for row in rows if row[2]]
    return Table(title, note, ["kind", "name", "value"], known, 3, block=1, prose=True)


def configuration(results: Results) -> Table | None:
    if not (settings := results.summary.get("settings")):
        return None
    rows = [[key, value] for key, value in _flattened(settings)]
    note = "Every setting of the run, with the defaults filled in and without local paths."
    return Table(f"Configuration of {results.data_name}", note, ["setting", "value"], rows, 2, prose=True)


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if value and isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
