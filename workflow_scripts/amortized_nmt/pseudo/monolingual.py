"""Source sentences without translations, which join the pseudo-corpus."""

from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.progress import Progress, log
from amortized_nmt.stored.atomic import publishing_text, read_json, write_json


def filter_monolingual_lengths(
    filtered: Path, earlier_counts: Path, subwords: Path, max_length: int, text: Path, counts: Path
) -> None:
    vocabulary, progress, kept = Vocabulary(subwords, text.suffix[1:]), Progress("lines", total=None), 0
    with publishing_text(text) as file:
        for line in read_lines(filtered):
            if len(vocabulary.encode(line)) <= max_length:
                file.write(f"{line}\n")
                kept += 1
            progress.advance()
    summary = read_json(earlier_counts)
    summary["dropped"]["too_long"] = progress.done - kept
    write_json(counts, summary | {"kept": kept})
    log.info(f"kept {kept:,} of {summary['read']:,} monolingual lines")
