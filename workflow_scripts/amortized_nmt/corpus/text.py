"""The one reader of sentence files: a sentence a line, plain or compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice, zip_longest
from pathlib import Path
from typing import IO, Any, TypeVar

from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.stored.atomic import publishing_text

MAX_LINE_CHARACTERS = 100_000
ENCODING_FLAG, ENCODING_SETTING = "--encoding", "corpus.encoding"

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
SIGNS_OF_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error)
# Undecodable bytes arrive as lone surrogates. NUL is what UTF-16 looks like when read as UTF-8.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

Pair = tuple[str, str]
Item = TypeVar("Item")


def decode_lines(stream: IO[bytes], name: str, encoding: str, option: str) -> Iterator[str]:
    """Lines in NFC, without their ending or a byte order mark. Only LF and CRLF end a line.

    `option` is the flag or setting that the user would change to name another encoding.
    """
    return (unicodedata.normalize("NFC", line) for line in split_lines(stream, name, encoding, option))


def split_lines(stream: IO[bytes], name: str, encoding: str, option: str) -> Iterator[str]:
    """The same before NFC, which would turn a Greek question mark into a table's semicolon."""
    text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape", newline="\n")
    advice = encoding_advice(encoding, option)
    # Any bytes are Latin-1, so only this shows a UTF-8 file among others that are.
    may_be_utf8, first_beyond_ascii = not codecs.lookup(encoding).name.startswith("utf"), 0
    for number in count(1):
        try:
            raw = text.readline(MAX_LINE_CHARACTERS + len("\ufeff\r\n"))
        except UnicodeError:
            raise UserError(f"{name}, line {number} or soon after, {advice}") from None
        except SIGNS_OF_DAMAGE as error:
            raise UserError(f"{name} is damaged or cut short, near line {number}: {error}") from None
        if raw in ("", "\ufeff"):
            if may_be_utf8 and first_beyond_ascii:
                log.warning(
                    f"warning: {name} seems to be UTF-8, and was read as {encoding}. If so, line "
                    f"{first_beyond_ascii} and others like it were garbled: save all the files as UTF-8"
                )
            return
        if _NOT_TEXT.search(raw):
            raise UserError(f"{name}, line {number}, {advice}")
        if may_be_utf8 and not raw.isascii():
            may_be_utf8 = _is_utf8(raw.encode(encoding, "replace"))
            first_beyond_ascii = first_beyond_ascii or number
        if number == 1 and not raw.endswith("\n") and "\r" in raw and _has_cr_line_endings(raw):
            raise UserError(f"{name}, line 1: its lines seem to end in CR alone. Save it with LF or CRLF")
        line = raw.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{name}, line {number}, is past the limit of {MAX_LINE_CHARACTERS:,} characters"
                + array_advice(line)
            )
        # A CR left at the end would turn into CRLF when the line is written again.
        yield line.rstrip("\r")


def _is_utf8(line: bytes) -> bool:
    """ASCII does not count, since ISO 2022 spells all its characters in it."""
    return not line.isascii() and not _NOT_TEXT.search(line.decode(errors="surrogateescape"))


def encoding_advice(encoding: str, option: str) -> str:
    return f"is not {encoding} text. Save it as UTF-8" + f", or name its encoding with {option}" * bool(
        option
    )


def array_advice(line: str) -> str:
    is_array = re.match(r"\s*\[\s*(\{|$)", line)
    return ". For a JSON array, `jq -c '.[]'` converts it to JSON Lines" if is_array else ""


def as_line(field: str, name: str, number: int) -> str:
    """A cell, value or element as a line of text would be read, with a space for each line break."""
    if len(field) > MAX_LINE_CHARACTERS:
        raise UserError(f"{name}, line {number}, is past the limit of {MAX_LINE_CHARACTERS:,} characters")
    if found := _NOT_TEXT.search(field):
        raise UserError(f"{name}, line {number}, spells U+{ord(found[0]):04X}, which is not text")
    if "\n" in field:
        field = " ".join(filter(None, (piece.strip(" \t\r") for piece in field.split("\n"))))
    return unicodedata.normalize("NFC", field.lstrip("\ufeff").rstrip("\r"))


def _has_cr_line_endings(whole_file: str) -> bool:
    return whole_file.count("\r") > 1 or not whole_file.endswith("\r")


def read_lines(path: Path, encoding: str = "utf-8", option: str = ENCODING_SETTING) -> Iterator[str]:
    try:
        stream = DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    with stream:
        yield from decode_lines(stream, str(path), encoding, option)


def count_lines(path: Path) -> int:
    return sum(1 for _ in read_lines(path))


def read_pairs(
    source: Path, target: Path, encoding: str = "utf-8", option: str = ENCODING_SETTING
) -> Iterator[Pair]:
    return aligned(read_lines(source, encoding, option), read_lines(target, encoding, option), source, target)


def aligned(
    lefts: Iterable[Item], rights: Iterable[Item], source: Path | str, target: Path | str, unit: str = "lines"
) -> Iterator[tuple[Item, Item]]:
    """Two files side by side. Files of different lengths are an error, raised at the end."""
    sources = targets = 0
    for left, right in zip_longest(lefts, rights):
        sources += left is not None
        targets += right is not None
        if left is not None and right is not None:
            yield left, right
    if sources != targets:
        raise UserError(f"{source} has {sources:,} {unit} but {target} has {targets:,}: they must be aligned")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with publishing_text(path) as file:
        file.writelines(f"{line}\n" for line in lines)


@contextmanager
def writing_pairs(source: Path, target: Path) -> Iterator[Callable[[Pair], None]]:
    """A function that writes one pair. If the block fails, neither file appears."""
    with publishing_text(source) as source_file, publishing_text(target) as target_file:

        def write(pair: Pair) -> None:
            source_file.write(f"{pair[0]}\n")
            target_file.write(f"{pair[1]}\n")

        yield write


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def without_diacritics(line: str) -> str:
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", line)))
