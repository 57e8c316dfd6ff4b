import gzip
import tarfile

import pytest

from amortized_nmt.errors import UserError
from corpora import WRITERS, packed, read, saved

PAIRS = [("Ja", "Yes"), ("Nein", "No")]
GERMAN, ENGLISH = WRITERS["text"](PAIRS).values()
TABLE = WRITERS["tsv"](PAIRS)["c.tsv"]
both_kinds = pytest.mark.parametrize("name", ["c.zip", "c.tar.gz"])


@both_kinds
@pytest.mark.parametrize(
    "members",
    [
        {
            "README": "x",
            "LICENSE": "x",
            "Books.de-en.en": ENGLISH,
            "Books.de-en.de": GERMAN,
            "Books.de-en.xml": "<a/>",
        },
        {"a/english.txt": ENGLISH, "a/german.txt": GERMAN, "a/french.txt": "Oui\nNon\n"},
        {"__MACOSX/._c.tsv": "x", "c.tsv.gz": gzip.compress(TABLE.encode()), "notes.txt": "x"},
        {"../../outside.txt": TABLE},
        {"de-EN.tsv": TABLE, "notes.txt": "x"},
        {"c.en-DE.de": GERMAN, "c.en-DE.en": ENGLISH, "c.en-DE.ids": "1\n2\n"},
    ],
    ids=["opus", "named", "compressed", "outside", "capitals", "like a region"],
)
def test_an_obvious_corpus_needs_no_member_and_nothing_is_written(tmp_path, monkeypatch, name, members):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert read(packed(folder / name, members)) == PAIRS
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [folder / name]


def test_a_members_region_may_be_the_other_languages_code(tmp_path):
    archive = packed(tmp_path / "c.zip", {"a.es-ES.tok": "Gracias\n", "a.ca-ES.tok": "Gràcies\n"})
    assert read(archive, "ca", "es") == [("Gràcies", "Gracias")]


@both_kinds
def test_otherwise_the_members_are_listed_and_can_be_named(tmp_path, name):
    archive = packed(tmp_path / name, {"./a/train.de": GERMAN, "a/train.en": ENGLISH, "test.tsv": TABLE})
    for split in (archive, {"path": archive, "member": "train.de"}):
        with pytest.raises(UserError, match=r"It holds a/train\.de, a/train\.en, test\.tsv"):
            read(split)
    sides = [{"path": archive, "member": f"a/train.{language}"} for language in ("de", "en")]
    assert read([sides, {"path": archive, "member": "./test.tsv"}]) == PAIRS * 2
    with pytest.raises(UserError, match=rf"test\.tsv in .*{name}, line 1"):
        read({"path": archive, "member": "test.tsv"}, "fr")


@both_kinds
def test_a_damaged_archive_is_refused(tmp_path, name):
    content = packed(tmp_path / name, {"c.tsv": TABLE}).read_bytes()
    # A zip's member is stored as it is, and gzip's last 8 bytes are its check.
    altered = content.replace(b"Nein", b"Doch") if name == "c.zip" else content[:-8] + bytes(8)
    for damaged in (content[:-30], altered, TABLE):
        with pytest.raises(UserError, match="damaged or cut short"):
            read(saved(tmp_path, name, damaged))


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    link = tarfile.TarInfo("c.tsv")
    link.type, link.linkname = tarfile.SYMTYPE, str(saved(tmp_path, "own.tsv", TABLE))
    with tarfile.open(tmp_path / "c.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(UserError, match=r"no files called c\.tsv"):
        read({"path": tmp_path / "c.tar", "member": "c.tsv"})
