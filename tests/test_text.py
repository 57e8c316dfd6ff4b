import bz2
import gzip
import lzma
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.text import read_lines, read_pairs, write_lines
from amortized_nmt.errors import UserError

LINES = ["Ein Mädchen läuft.", "", 'Zwei\tSpalten, "offen', "null", "½ … ² a\u00a0b"]
CLEAN = "".join(f"{line}\n" for line in LINES)


def saved(tmp_path, content, name="text.de"):
    (tmp_path / name).write_bytes(content)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.de", CLEAN.encode()),
        ("crlf.de", CLEAN.replace("\n", "\r\n").encode()),
        ("bom.de", CLEAN.encode("utf-8-sig")),
        ("unfinished.de", CLEAN[:-1].encode()),
        ("decomposed.de", unicodedata.normalize("NFD", CLEAN).encode()),
        ("text.de.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("text.de.xz", lzma.compress(CLEAN.encode())),
        ("text.de.bz2", bz2.compress(CLEAN.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_forms_of_the_same_file(tmp_path, name, content):
    assert list(read_lines(saved(tmp_path, content, name))) == LINES


@pytest.mark.parametrize("character", ["\r", "\u2028", "\u0085", "\f", "\v"])
def test_only_lf_ends_a_line(tmp_path, character):
    assert list(read_lines(saved(tmp_path, f"a{character}b\nc\n".encode()))) == [f"a{character}b", "c"]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_is_named_and_can_be_set(tmp_path, encoding, line):
    path = saved(tmp_path, "gut\nschön\n".encode(encoding))
    with pytest.raises(UserError, match=rf"text\.de, line {line}, .*corpus\.encoding"):
        list(read_lines(path))
    assert list(read_lines(path, encoding)) == ["gut", "schön"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("long.de", b"ok\n" + b"x" * 10**7, "line 2, is past the limit of 100,000 characters"),
        ("mac.de", b"eins\rzwei\r", "CR alone"),
        ("cut.de.gz", gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
        ("plain.de.xz", CLEAN.encode(), "damaged or cut short"),
    ],
    ids=["long", "mac", "cut", "plain"],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        list(read_lines(saved(tmp_path, content, name)))


def test_unequal_files_are_both_named(tmp_path):
    with pytest.raises(UserError, match=r"a\.de has 3 lines but .*a\.en has 1"):
        list(read_pairs(saved(tmp_path, b"1\n2\n3\n", "a.de"), saved(tmp_path, b"1\n", "a.en")))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def lines():
        yield "new"
        raise OSError("No space left on device")

    path = saved(tmp_path, b"old\n")
    with pytest.raises(OSError, match="No space"):
        write_lines(path, lines())
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old\n")]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\n"))))
def test_a_cleaned_file_keeps_its_line_count_and_is_stable(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "property.txt"
    write_lines(path, lines)
    once = list(read_lines(path))
    write_lines(path, once)
    assert len(once) == len(lines)
    assert list(read_lines(path)) == once


@pytest.mark.parametrize(
    ("text", "saved_as", "read_as", "warns"),
    [
        ("a\nGrüße\n", "utf-8", "latin-1", True),
        ("a\nGrüße\n", "utf-8", "cp1252", True),
        ("a\nGrüße\n", "utf-8", "utf-8-sig", False),
        ("a\nb\n", "utf-8", "latin-1", False),
        ("daß«\nGrüße\n", "latin-1", "latin-1", False),  # the first line alone is valid UTF-8
        ("a\n日本\n", "iso-2022-jp", "iso-2022-jp", False),
    ],
)
def test_utf8_that_is_read_as_another_encoding_gets_a_warning(
    tmp_path, caplog, text, saved_as, read_as, warns
):
    (tmp_path / "text").write_text(text, encoding=saved_as)
    assert len(list(read_lines(tmp_path / "text", read_as))) == 2
    assert ("seems to be UTF-8" in caplog.text) == ("line 2 and" in caplog.text) == warns
