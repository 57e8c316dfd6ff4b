import hashlib
import random
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.cleaning import filter_lengths, filter_text
from amortized_nmt.corpus.download import fetch
from amortized_nmt.corpus.held_out import copy_held_out
from amortized_nmt.corpus.subwords import Vocabulary, learn_subwords
from amortized_nmt.corpus.synthetic.grammar import Grammar
from amortized_nmt.corpus.text import read_lines, read_pairs, write_lines
from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus_files import CorpusFile
from amortized_nmt.settings.schema import Subwords
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.tokens import RESERVED_IDS
from corpora import serving


@pytest.fixture(scope="module")
def vocabulary(corpus):
    return Vocabulary(corpus.subwords)


def paths(folder, name):
    return [folder / f"{name}.de", folder / f"{name}.en"]


def files(folder, name, pairs):
    for path, side in zip(paths(folder, name), zip(*pairs, strict=True), strict=True):
        write_lines(path, side)
    return paths(folder, name)


TYPED = [
    "a <unk> b </s> <pad> <s>",
    "a ||| b",
    "ge@@ hen",
    "▁ ein▁Wort",
    "½ … ² a\u00a0b",
    "日本語 🙂",
    "a\tb\rc",
]


@pytest.mark.parametrize("line", TYPED)
def test_typed_text_stays_text(vocabulary, line):
    tokens = vocabulary.encode(line)
    assert min(tokens) >= RESERVED_IDS
    assert vocabulary.decode(tokens) == line


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_odd_training_text_and_too_large_a_size(tmp_path, caplog, algorithm):
    from fairseq.data import Dictionary

    caplog.set_level("INFO")
    write_lines(tmp_path / "text", [*TYPED, "a\u2028b\u0085c\fd", "#fairseq:overwrite"] * 20)
    learn_subwords([tmp_path / "text"], Subwords(size=50_000, algorithm=algorithm), tmp_path / "model")
    learned = Vocabulary(tmp_path / "model")
    assert f"room for {len(learned):,} only" in caplog.text
    assert [learned.decode(learned.encode(line)) for line in TYPED] == TYPED
    learned.write_fairseq_dictionary(tmp_path / "dict.txt")
    assert len(Dictionary.load(str(tmp_path / "dict.txt"))) == len(learned)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\n\ufeff")))
def test_subwords_lose_only_spare_spaces(vocabulary, text):
    line = unicodedata.normalize("NFC", text)
    assert vocabulary.decode(vocabulary.encode(line)) == re.sub(" +", " ", line.strip())


@given(st.lists(st.integers(RESERVED_IDS, 300), max_size=8))
def test_any_output_is_one_line_that_reads_back_unchanged(vocabulary, tmp_path_factory, tokens):
    path = tmp_path_factory.getbasetemp() / "output.txt"
    write_lines(path, [vocabulary.decode(tokens)])
    assert list(read_lines(path)) == [vocabulary.decode(tokens)]


@pytest.mark.parametrize("remove_held_out", [True, False])
def test_each_dropped_pair_is_counted_and_the_rest_stay_aligned(corpus, tmp_path, remove_held_out):
    first, last = ("Der Mann", "The man"), ("Die Frau", "The woman")
    leaks = [("Das  Kind ", "A kid"), ("Ein Hut", "The hat"), ("Der Ball", "A ball")]
    too_long, unequal = ("Mann " * 30, "man " * 30), ("Mann " * 9, "man")
    pairs = [first, ("", "no source"), ("kein Ziel", " "), *leaks, first, too_long, unequal, last]
    tests = [
        *files(tmp_path, "t1", [("Das Kind", "The child")]),
        *files(tmp_path, "t2", [("Der Hut", "The hat")]),
    ]
    valid = files(tmp_path, "valid", [("Der Ball", "The ball")])
    middle, clean = paths(tmp_path, "middle"), paths(tmp_path, "clean")
    filter_text(
        files(tmp_path, "raw", pairs), valid, tests, "utf-8", remove_held_out, True, middle, tmp_path / "1"
    )
    filter_lengths(middle, tmp_path / "1", corpus.subwords, 20, 3, clean, tmp_path / "2")

    kept = [first, last] if remove_held_out else [first, *leaks, last]
    assert list(read_pairs(*clean)) == kept
    leaked = {"in_test": 2 * remove_held_out, "in_valid": 1 * remove_held_out}
    assert read_json(tmp_path / "2") == {
        "read": 10,
        "dropped": {"empty": 2, **leaked, "duplicate": 1, "too_long": 1, "length_ratio": 1},
        "held_out_kept": 0 if remove_held_out else 3,
        "kept": len(kept),
    }


@pytest.mark.parametrize(
    ("reference", "warning"),
    [
        ("A man, a plan.", None),
        ("A man , a plan .", "tokenised"),
        ("A ma@@ n.", "subword"),
        ("▁A ▁man.", "subword"),
    ],
)
def test_held_out_sets_are_kept_whole_with_a_warning_if_preprocessed(tmp_path, caplog, reference, warning):
    pairs = [("Ein Mann.", reference), ("", ""), ("Ein Mann.", reference)]
    copy_held_out(files(tmp_path, "raw", pairs), "utf-8", paths(tmp_path, "clean"))
    assert list(read_pairs(*paths(tmp_path, "clean"))) == pairs
    assert f"looks {warning}" in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(("algorithm", "digits"), [("sha256", 64), ("md5", 32)])
def test_downloads_are_checked(tmp_path, algorithm, digits):
    (tmp_path / "train.de").write_bytes(b"Hallo\n")
    found, fetched = hashlib.new(algorithm, b"Hallo\n").hexdigest(), tmp_path / "out" / "train.de"
    with serving(tmp_path) as address:
        url = f"{address}/train.de"
        right, wrong = (CorpusFile(url=url, **{algorithm: each}).checksum for each in (found, "0" * digits))
        for local_copy in (None, tmp_path / "train.de"):
            with pytest.raises(UserError, match=f"has {algorithm} {found}, not 0{{{digits}}}"):
                fetch(url, wrong, local_copy, fetched)
        with pytest.raises(UserError, match=r"cannot download .*corpus\.folder"):
            fetch(f"{url}.missing", right, None, fetched)
        assert not fetched.exists()
        fetch(url, right, None, fetched)
    assert fetched.read_bytes() == b"Hallo\n"


def test_synthetic_targets_leave_out_details_and_nothing_else():
    complete, terse = Grammar(random.Random(1), 0), Grammar(random.Random(1), 0.9)
    shorter = 0
    for _ in range(300):
        (german, english), (same_german, short) = complete.sentence(), terse.sentence()
        words, short_words = (re.sub(r"\ban\b", "a", each[:-1].lower()).split() for each in (english, short))
        remaining = iter(words)
        assert german == same_german
        assert all(word in remaining for word in short_words)
        shorter += len(short_words) < len(words)
    assert 200 < shorter < 300


def test_synthetic_german_agrees_and_moves_its_verb():
    grammar = Grammar(random.Random(2), 0)
    text = "\n".join(grammar.sentence()[0] for _ in range(3000))
    assert set(re.findall(r"\b(?:ein\w*|de\w|das|die) rot\w* Ball\b", text)) == {
        "einen roten Ball",
        "den roten Ball",
    }
    assert set(re.findall(r"^Das Kind (hat|haben)\b", text, re.MULTILINE)) == {"hat"}
    assert re.search(r"^Heute hat .* \w*ge\w+\.$", text, re.MULTILINE)
    assert re.search(r", weil .* \w*ge\w+ hat\.$", text, re.MULTILINE)
