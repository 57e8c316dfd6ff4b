"""Text in one language: further sources for the pseudo-corpus, or targets for a language model."""

from collections.abc import Iterator
from pathlib import Path

from amortized_nmt.corpus.cleaning import comparable, is_repeat, listed, sentences_of
from amortized_nmt.corpus.reading import read_monolingual
from amortized_nmt.corpus.text import write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.progress import Progress, log
from amortized_nmt.settings.corpus_files import Reading
from amortized_nmt.stored.atomic import write_json


def filter_monolingual(
    reading: Reading,
    side: int,
    valid: Path,
    tests: list[Path],
    drop_duplicates: bool,
    text: Path,
    counts: Path,
) -> None:
    """`valid` and `tests` are those sets' sentences in the same language."""
    held_out = {"in_test": sentences_of(tests), "in_valid": sentences_of([valid])}
    dropped = dict.fromkeys(["empty", *held_out, "duplicate"], 0)
    seen: set[bytes] = set()
    progress = Progress("lines", total=None)

    def reason_to_drop(sentence: str) -> str | None:
        if not sentence:
            return "empty"
        for name, sentences in held_out.items():
            if sentence in sentences:
                return name
        return "duplicate" if drop_duplicates and is_repeat(sentence, seen) else None

    def kept() -> Iterator[str]:
        for line in read_monolingual(reading, side):
            progress.advance()
            if reason := reason_to_drop(comparable(line)):
                dropped[reason] += 1
            else:
                yield line
        if progress.done == sum(dropped.values()):
            raise UserError(
                f"no line of {reading.parts[0][0].path} is left after cleaning; dropped: {listed(dropped)}"
            )

    write_lines(text, kept())
    write_json(counts, {"read": progress.done, "dropped": dropped})
    log.info(f"read {progress.done:,} monolingual lines; dropped: {listed(dropped)}")
