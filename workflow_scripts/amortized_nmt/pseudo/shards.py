"""Split the training sources into shards of equal work."""

from array import array
from itertools import chain, islice
from pathlib import Path

import numpy

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import read_lines, write_lines


def scatter(sources: Path, subwords: Path, shards: list[Path], language: str = "") -> None:
    """Consecutive runs of lines, so that gathering is concatenation. Work is counted in subwords."""
    vocabulary = Vocabulary(subwords, language)
    work = array("I", (len(vocabulary.encode(line)) + 1 for line in read_lines(sources)))
    lines = read_lines(sources)
    for shard, size in zip(shards, shard_sizes(numpy.asarray(work), len(shards)), strict=True):
        write_lines(shard, islice(lines, size))


def shard_sizes(work: numpy.ndarray, shards: int) -> list[int]:
    """Lines in each shard. A line goes where the middle of its work falls, so a shard may be empty."""
    middles = work.cumsum() - work / 2
    boundaries = numpy.searchsorted(middles, numpy.linspace(0, work.sum(), shards + 1))
    return numpy.diff(boundaries).tolist()


def copy_sources(sources: list[Path], copy: Path) -> None:
    write_lines(copy, chain.from_iterable(map(read_lines, sources)))
