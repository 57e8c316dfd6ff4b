"""The filter of words, sets that are held out of the training pairs, and monolingual text."""

from collections import Counter

import pytest

from amortized_nmt.corpus.cleaning import filter_text, filter_words
from amortized_nmt.corpus.holding_out import draw, hold_out
from amortized_nmt.corpus.monolingual import filter_monolingual
from amortized_nmt.corpus.overlap import check_overlap
from amortized_nmt.corpus.text import chunks, read_lines, read_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.settings.corpus import HoldOut
from amortized_nmt.settings.corpus_files import CorpusFile, Reading
from amortized_nmt.settings.subwords import Moses
from amortized_nmt.settings.words import WordLimits
from amortized_nmt.stored.atomic import read_json
from corpora import packed, saved, written


def numbered_pairs(count):
    return [(f"Satz {number}", f"sentence {number}") for number in range(1, count + 1)]


def sides(folder, *names):
    return [folder / f"{name}.{language}" for name in names for language in ("de", "en")]


def divided(folder, pairs, splits=("valid", "test"), **settings):
    texts = sides(folder, "train", *splits)
    hold_out(
        written(folder, "text", pairs), "utf-8", HoldOut(**settings), splits, texts, folder / "held.json"
    )
    return [list(read_pairs(*files)) for files in chunks(texts, 2)]


def test_drawn_sets_have_no_blank_or_repeated_sentence_and_no_pair_is_lost(tmp_path):
    repeats = [
        ("Ja", "Yes"),
        ("Ja ", "Aye"),
        *((f"Doch {n}", "Yes") for n in range(5)),
        ("", "x"),
        ("y", " "),
    ]
    pairs = numbered_pairs(40) + repeats * 20
    train, valid, test = divided(tmp_path, pairs, valid=21, test=20)
    assert (len(valid), len(test)) == (21, 20)
    for side in zip(*valid, *test, strict=True):
        assert len({sentence.strip() for sentence in side} - {""}) == 41
    assert Counter(train + valid + test) == Counter(pairs)
    assert read_json(tmp_path / "held.json") == {"held_out": 41}


def test_the_seed_alone_decides_the_test_set(tmp_path):
    pairs = numbered_pairs(200)
    _, valid, test = divided(tmp_path, pairs)
    assert (len(valid), len(test)) == (10, 10)
    assert divided(tmp_path, pairs[::-1], valid=3)[2] == test[::-1]
    assert divided(tmp_path, pairs, seed=2)[2] != test


def test_a_large_corpus_gives_2000_from_all_through_it():
    drawn = draw(enumerate(numbered_pairs(50_000), 1), HoldOut(), ["valid"])
    fifths = Counter((number - 1) // 10_000 for number in drawn)
    assert len(drawn) == 2000
    assert all(330 < fifths[fifth] < 470 for fifth in range(5))


def test_every_nth_pair_is_for_validation(tmp_path):
    pairs = numbered_pairs(70)
    train, valid, test = divided(tmp_path, pairs, valid_every=23, test=60)
    assert valid == [pairs[22], pairs[45], pairs[68]]
    assert (len(train), len(test)) == (7, 60)


def test_no_copy_of_a_periodic_pair_is_drawn_for_testing(tmp_path):
    _, valid, test = divided(tmp_path, numbered_pairs(100) * 2, valid_every=3, test=30)
    assert len(test) == 30
    assert not set(valid) & set(test)


def test_given_sets_that_share_sources_get_a_warning(tmp_path, caplog):
    held_out = [saved(tmp_path, "held", "a\n\nb\n")] * 2
    train = written(tmp_path, "text", numbered_pairs(2))
    filter_text(
        train, held_out, held_out, "utf-8", True, False, sides(tmp_path, "clean"), tmp_path / "counts"
    )
    assert "2 sources of the validation set" in caplog.text


@pytest.mark.parametrize(
    ("pairs", "settings"),
    [(numbered_pairs(2), {}), ([("Ja", "Yes")] * 99, {}), (numbered_pairs(9), {"valid_every": 23})],
)
def test_too_small_a_corpus_is_refused(tmp_path, pairs, settings):
    with pytest.raises(UserError, match=r"corpus\.hold_out"):
        divided(tmp_path, pairs, **settings)
    assert not (tmp_path / "train.de").exists()


@pytest.mark.parametrize("moses", [None, Moses()])
def test_words_are_counted_as_the_vocabulary_will_split_them(tmp_path, moses):
    at_the_limits, punctuated = ("a b c d e f", "a b c d"), ("Ja, ja, ja, ja.", "a b c d")
    pairs = [at_the_limits, punctuated, ("a b c d e f g",) * 2, ("a", "a b"), ("", "a")]
    limits = WordLimits(languages=["de", "en"], max_words=6, max_word_ratio=1.5, moses=moses)
    kept, counts = sides(tmp_path, "kept"), [tmp_path / "words.json"]
    filter_words(written(tmp_path, "text", pairs), "utf-8", limits, kept, counts[0])
    assert list(read_pairs(*kept)) == pairs[: 1 if moses else 2]

    held_out = written(tmp_path, "text", [("x", "y")])
    filter_text(
        kept, held_out, held_out, "utf-8", True, False, sides(tmp_path, "clean"), tmp_path / "all", counts
    )
    earlier = {"empty": 1, "too_many_words": 2 if moses else 1, "word_ratio": 1}
    dropped = {**earlier, "in_test": 0, "in_valid": 0, "duplicate": 0}
    assert read_json(tmp_path / "all") == {"read": 5, "dropped": dropped, "held_out_kept": 0}


@pytest.mark.parametrize("drop_duplicates", [True, False])
def test_monolingual_text_loses_what_is_empty_held_out_or_repeated(tmp_path, drop_duplicates):
    first = saved(tmp_path, "news", "One\n \nIn  valid\nIn test\n")
    second = packed(tmp_path / "more.zip", {"more.de": "Zwei\n", "more.en": "Two\nOne\n"})
    valid, test = saved(tmp_path, "valid", "In valid\n"), saved(tmp_path, "test", "In test\n")

    def clean(*files):
        reading = Reading(source="de", target="en", parts=[[CorpusFile(path=str(file))] for file in files])
        filter_monolingual(reading, 1, valid, [test], drop_duplicates, tmp_path / "out", tmp_path / "counts")
        return list(read_lines(tmp_path / "out"))

    assert clean(first, second) == ["One", "Two", "One"][: 3 - drop_duplicates]
    dropped = {"empty": 1, "in_test": 1, "in_valid": 1, "duplicate": int(drop_duplicates)}
    assert read_json(tmp_path / "counts") == {"read": 6, "dropped": dropped}
    with pytest.raises(UserError, match=r"no line of .* is left"):
        clean(test)
    with pytest.raises(UserError, match="reads as jsonl"):
        clean(saved(tmp_path, "news.jsonl", '{"text": "One"}\n'))


def test_a_later_test_set_is_checked_against_monolingual_text_too(tmp_path):
    test, train = written(tmp_path, "text", numbered_pairs(4)), [saved(tmp_path, "train", "Satz 4\n")] * 2
    sources, targets = saved(tmp_path, "de", "Satz 2\n"), saved(tmp_path, "en", "sentence 3\nSatz 1\n")
    with pytest.raises(UserError, match=r"3 of the 4 pairs .* the first on line 2"):
        check_overlap(
            "news", test, train, False, tmp_path / "record", tmp_path / "counts", [sources], [targets]
        )
