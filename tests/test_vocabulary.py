"""Moses, subword-nmt and fairseq's dictionaries, as a study learns them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amortized_nmt.corpus.moses import Tokeniser
from amortized_nmt.corpus.segmenters import Merges
from amortized_nmt.corpus.subwords import Vocabulary, learn_subwords
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.importing.vocabulary import read_dictionary
from amortized_nmt.settings.subwords import Moses, Subwords
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.tokens import RESERVED_IDS, UNK


def learned(folder, texts, languages=("de", "en"), **settings):
    path = folder / "vocabulary.json"
    learn_subwords(texts, Subwords(algorithm="subword_nmt", size=500, **settings), path, languages)
    return [Vocabulary(path, language) for language in languages]


def test_it_learns_what_subword_nmt_and_fairseq_preprocess_do(corpus, stock, tmp_path):
    vocabularies = learned(tmp_path, corpus.texts["train"], joint_dictionary=False, moses=Moses())
    for vocabulary, language in zip(vocabularies, ("de", "en"), strict=True):
        assert vocabulary.codec.segmenter.model == stock.subwords["bpe"].read_bytes()
        assert vocabulary.pieces[RESERVED_IDS:] == read_dictionary(
            stock.folder / "bpe" / f"dict.{language}.txt"
        )
        lines = list(read_lines(corpus.folder / f"train.{language}"))[:200]
        segmented = list(read_lines(stock.folder / f"train.bpe.{language}"))[:200]
        assert [" ".join(vocabulary.segment(line)) for line in lines] == segmented
        assert [vocabulary.decode(vocabulary.encode(line)) for line in lines] == lines


def test_each_step_of_moses_and_a_joint_dictionary(tmp_path):
    texts = [tmp_path / "ro", tmp_path / "en"]
    write_lines(texts[0], ["Ştiinţa și „știința” într-o țară."] * 3)
    write_lines(texts[1], ["It's Mr. Café's well-known </s> & co."] * 3)
    moses = Moses(lowercase=True, normalise_punctuation=True, split_hyphens=True, strip_diacritics=["ro"])
    romanian, english = learned(tmp_path, texts, ("ro", "en"), moses=moses)
    assert romanian.pieces == english.pieces
    assert len(english) % 8 == 0
    assert (
        " ".join(romanian.segment(next(read_lines(texts[0]))))
        == "stiinta si &quot; stiinta &quot; intr @-@ o tara ."
    )
    assert (
        english.decode(english.encode("It's Mr. Café's well-known & co."))
        == "it's mr. café's well-known & co."
    )


@given(st.lists(st.text("ab@<>/s", min_size=1, max_size=6), max_size=6))
def test_typed_marks_come_back_as_they_were(words):
    merges = Merges(b"#version: 0.2\n@ @</w>\na @@</w>\n@ @\na b\n")
    assert merges.join(merges.split(" ".join(words))).split() == words


@pytest.mark.parametrize("typed", ["</s>", "<pad>", "<s>"])
def test_a_typed_control_token_is_never_one(tmp_path, typed):
    write_lines(tmp_path / "text", [f"a {typed} b"] * 5)
    vocabulary, _ = learned(tmp_path, [tmp_path / "text"] * 2)
    assert vocabulary.segment(typed) == [typed]
    assert vocabulary.encode(typed) == [UNK]
    assert vocabulary.pieces.count(typed) == 1


def test_a_language_gets_moses_rules_under_any_of_its_names(tmp_path, caplog):
    line = "I don't think it's the man's dog."
    write_lines(tmp_path / "text", [line] * 3)
    for vocabulary in learned(tmp_path, [tmp_path / "text"] * 2, ("eng_Latn", "English"), moses=Moses()):
        assert vocabulary.decode(vocabulary.encode(line)) == line
    assert "Moses" not in caplog.text

    earlier = read_json(tmp_path / "vocabulary.json")
    del earlier["moses_codes"]
    write_json(tmp_path / "earlier.json", earlier)
    pieces = Vocabulary(tmp_path / "earlier.json", "eng_Latn").segment("don't")
    assert "".join(pieces).replace("@@", "") == "don&apos;t"
    assert pieces != vocabulary.segment("don't")
    assert "without its rules for eng_Latn" in caplog.text


@pytest.mark.parametrize("name", ["francais", "tgt"])
def test_a_name_that_moses_cannot_know_gets_a_warning(tmp_path, caplog, name):
    write_lines(tmp_path / "text", ["你好 世界"] * 3)
    learned(tmp_path, [tmp_path / "text"] * 2, ("cmn_Hans", name), moses=Moses())
    assert read_json(tmp_path / "vocabulary.json")["moses_codes"] == {"cmn_Hans": "zh"}
    assert re.findall(r"no rules for (\w+)", caplog.text) == [name]


@pytest.mark.parametrize("gap", "\t\f\u0085\u200b")
def test_a_control_character_keeps_two_words_apart(gap):
    assert Tokeniser(Moses(normalise_punctuation=True), "en").words(f"good{gap}day") == ["good", "day"]


@pytest.mark.parametrize(
    "line",
    [
        "He left. She came. Fine.",
        "Cats, dogs etc. are here.",
        "Ask Mr. Smith of the U.S. Army.",
        "He said no. Then he left... And so?",
    ],
)
def test_a_lower_case_output_is_read_back_as_the_model_wrote_it(tmp_path, line):
    write_lines(tmp_path / "text", [line] * 3)
    vocabulary, _ = learned(tmp_path, [tmp_path / "text"] * 2, ("en", "de"), moses=Moses(lowercase=True))
    written = vocabulary.encode(line)
    assert UNK not in written
    assert vocabulary.encode_translation(vocabulary.decode(written)) == written
    assert vocabulary.encode_translation(line) == written


def test_no_mark_of_a_split_hyphen_reaches_the_text():
    tokeniser = Tokeniser(Moses(split_hyphens=True), "en")
    assert tokeniser.text(["well", "@-@", "@-@", "known", "we@-@", "it"]) == "well-- known we- it"
