"""N-best lists on disk: a zip of `header.json` and chunks of arrays. docs/results.md has the layout."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy

from amortized_nmt.errors import UserError
from amortized_nmt.stored.atomic import publishing
from amortized_nmt.tokens import Candidate

FORMAT_VERSION = 2
_HEADER = "header.json"

Item = TypeVar("Item")


@dataclass(frozen=True)
class NbestHeader:
    sentences: int
    beam: int
    precision: str
    subwords_sha256: str
    language_model: bool = False
    pruned_at: float | None = None  # the γ at which its partial scores lose


def pack_chunk(lists: Sequence[Sequence[Candidate]]) -> bytes:
    candidates = list(chain.from_iterable(lists))
    tokens = numpy.fromiter(chain.from_iterable(candidate.tokens for candidate in candidates), numpy.uint32)
    arrays = [
        numpy.array([len(each) for each in lists], numpy.uint16),
        numpy.array([len(candidate.tokens) for candidate in candidates], numpy.uint16),
        tokens.astype(numpy.min_scalar_type(tokens.max(initial=0))),
        numpy.array([candidate.forward for candidate in candidates], numpy.float32),
        numpy.array([each.reverse for each in candidates if each.reverse is not None], numpy.float32),
    ]
    language, partial = (
        [each.language for each in candidates if each.language is not None],
        [each.partial for each in candidates],
    )
    if language or any(partial):
        arrays += [numpy.array(language, numpy.float32), numpy.array(partial, bool)]
    packed = io.BytesIO()
    for array in arrays:
        numpy.save(packed, array)
    return packed.getvalue()


def _arrays(packed: bytes) -> list[numpy.ndarray]:
    stream = io.BytesIO(packed)
    arrays = [numpy.load(stream) for _ in range(5)]
    if stream.tell() < len(packed):
        return [*arrays, numpy.load(stream), numpy.load(stream)]
    return [*arrays, numpy.empty(0), numpy.zeros(len(arrays[1]), bool)]


def unpack_winners(packed: bytes, gamma: float | None, lm_weight: float = 0) -> list[Candidate]:
    """Each list's `best_candidate`, without making an object of every other."""
    counts, lengths, tokens, forward, reverse, language, partial = _arrays(packed)
    best = counts.cumsum(dtype=int) - counts
    if gamma is not None and len(counts):
        rewards = forward.astype(float) + gamma * reverse.astype(float)
        rewards += lm_weight * language.astype(float) if lm_weight else 0
        highest = numpy.flatnonzero(rewards == numpy.maximum.reduceat(rewards, best).repeat(counts))
        best = highest[highest.searchsorted(best)]
    if partial[best].any() and gamma is not None:
        raise ValueError(f"it was pruned at another γ than {gamma:g}")
    ends = lengths.cumsum(dtype=int)[best].tolist()
    scores = (
        part[best].tolist() if len(part) else [None] * len(best) for part in (forward, reverse, language)
    )
    return [
        Candidate(tokens[end - length : end].tolist(), *own)
        for end, length, *own in zip(ends, lengths[best].tolist(), *scores, strict=True)
    ]


def unpack_chunk(packed: bytes) -> list[list[Candidate]]:
    counts, lengths, tokens, *parts = (array.tolist() for array in _arrays(packed))
    next_tokens = iter(tokens)
    candidates = (
        Candidate(list(islice(next_tokens, length)), *scores)
        for length, *scores in zip(lengths, *(part or [None] * len(lengths) for part in parts), strict=True)
    )
    return [list(islice(candidates, count)) for count in counts]


def write_nbest(path: Path, header: NbestHeader, packed_chunks: Iterable[bytes]) -> None:
    fields = {"format_version": FORMAT_VERSION, **asdict(header)}
    if (
        not header.language_model and header.pruned_at is None
    ):  # all that format 2 adds, so earlier releases can read the rest
        del fields["language_model"], fields["pruned_at"]
        fields["format_version"] = 1
    members = chain(
        [(_HEADER, json.dumps(fields).encode())],
        ((f"chunk{number:06}", packed) for number, packed in enumerate(packed_chunks)),
    )
    with publishing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in members:
            # A bare ZipInfo has a fixed date, so the same lists give the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_header(path: Path) -> NbestHeader:
    with _opened(path) as archive:
        fields = dict(json.loads(archive.read(_HEADER)))
        version = fields.pop("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{path} has n-best format {version}, and this release reads up to {FORMAT_VERSION}: "
                "upgrade amortized-nmt"
            )
        return NbestHeader(**fields)


def read_nbest(path: Path, subwords_sha256: str | None = None) -> Iterator[list[Candidate]]:
    """Each sentence's candidates, with one chunk in memory at a time."""
    return _read(path, subwords_sha256, unpack_chunk)


def read_winners(
    path: Path, subwords_sha256: str, gamma: float | None, lm_weight: float = 0
) -> Iterator[Candidate]:
    return _read(path, subwords_sha256, lambda packed: unpack_winners(packed, gamma, lm_weight))


def _read(path: Path, subwords_sha256: str | None, unpack: Callable[[bytes], list[Item]]) -> Iterator[Item]:
    header, found = read_header(path), 0
    if subwords_sha256 not in (None, header.subwords_sha256):
        raise UserError(f"{path} was made with another vocabulary. Delete it, and it will be made again")
    with _opened(path) as archive:
        for name in archive.namelist():
            if name != _HEADER:
                lists = unpack(archive.read(name))
                found += len(lists)
                yield from lists
        if found != header.sentences:
            raise ValueError(f"it holds {found:,} of {header.sentences:,} sentences")


def require_sentences(paths: Sequence[Path], sources: Path, count: int) -> None:
    """The count check: together, the files hold one list for each of the `count` lines of `sources`."""
    found = sum(read_header(path).sentences for path in paths)
    if found != count:
        names = f"{paths[0]} holds" if len(paths) == 1 else f"the shards {paths[0]} to {paths[-1]} hold"
        raise UserError(f"{sources} has {count:,} lines, but {names} {found:,} sentences")


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is damaged or incomplete ({error}). Delete it, and it will be made again"
        ) from None
