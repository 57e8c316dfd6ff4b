"""`lengths.tsv`: output length and token repetition, by the length of the source."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.evaluation.cells import by_cell
from amortized_nmt.stored.tables import write_tsv
from amortized_nmt.systems import REFERENCE

COLUMNS = ["split", "system", "bucket", "shortest", "longest", "sentences", "mean_length", "token_rep"]
BUCKETS = 5
WINDOW = 5
_SHARE_BEFORE_THE_LAST = 0.985  # about as in the paper's figures


def repeats(tokens: Sequence[str]) -> list[bool]:
    """Whether each token from position 6 on occurs among the 5 before."""
    return [tokens[place] in tokens[place - WINDOW : place] for place in range(WINDOW, len(tokens))]


def token_rep(sentences: Sequence[Sequence[str]]) -> float | None:
    """The share of repeats, pooled over sentences."""
    pooled = [each for tokens in sentences for each in repeats(tokens)]
    return fmean(pooled) if pooled else None


def bucket_width(lengths: list[int]) -> int:
    """So that the open-ended bucket has the few longest."""
    ordered = sorted(filter(None, lengths))
    return max(1, ordered[math.ceil(_SHARE_BEFORE_THE_LAST * len(ordered)) - 1] // (BUCKETS - 1))


def write_lengths(
    texts: list[Path], translations: list[Path], subwords: Path, width: int | None, lengths: Path
) -> None:
    """`texts` alternates sources and references, each named `<split>.<language>`.

    All text is segmented afresh, so that every system is counted alike. An empty source is in no bucket.
    """
    source_words, target_words = (Vocabulary(subwords, path.suffix[1:]) for path in texts[:2])
    rows = []
    for sources, references in zip(texts[::2], texts[1::2], strict=True):
        sizes = [len(source_words.segment(line)) for line in read_lines(sources)]
        step = width or bucket_width(sizes)
        members = defaultdict(list)
        for line, size in enumerate(sizes):
            members[min(-(-size // step), BUCKETS)].append(line)
        files = defaultdict(list)
        for cell, path in by_cell(translations).items():
            if cell.split == sources.stem:
                files[cell.system].append(path)
        for system, paths in (files | {REFERENCE: [references]}).items():
            seeds = [list(map(target_words.segment_translation, read_lines(path))) for path in paths]
            for bucket in range(1, BUCKETS + 1):
                outputs = [seed[line] for seed in seeds for line in members[bucket]]
                bounds = (bucket - 1) * step + 1, bucket * step if bucket < BUCKETS else None
                measures = fmean(map(len, outputs)) if outputs else None, token_rep(outputs)
                rows.append([sources.stem, system, bucket, *bounds, len(members[bucket]), *measures])
    write_tsv(lengths, COLUMNS, rows)
