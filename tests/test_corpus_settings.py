import json

import pytest

from amortized_nmt.corpus.sides import require_right_sides
from amortized_nmt.errors import UserError
from amortized_nmt.settings.loading import load_study
from corpora import saved

SHA256 = "a" * 64


def corpus_with(folder, text):
    return load_study(
        [saved(folder, "c.yaml", f"study: s\ncorpus:\n  source: no\n  target: en\n  {text}")]
    ).corpus


@pytest.mark.parametrize(
    ("split", "parts"),
    [
        ("a", [["a"]]),
        ("{path: a, columns: [no, en]}", [["a"]]),
        ("[a.csv, b.csv]", [["a.csv", "b.csv"]]),
        ("[a, b, c]", [["a"], ["b"], ["c"]]),
        ("[[a], b]", [["a"], ["b"]]),
        ("[[a, b], [c, 2016]]", [["a", "b"], ["c", "2016"]]),
    ],
)
def test_only_a_list_of_two_files_is_a_source_and_a_target(tmp_path, split, parts):
    corpus = corpus_with(tmp_path, f"train: {split}")
    assert [[file.path for file in part] for part in corpus.parts["train"]] == parts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("valid: a", "needs train"),
        ("train: [[a, b, c]]", "line 5: corpus.train.0: .*at most 2"),
        ("train: {path: a, colums: [1, 2]}", "line 5: .*nearest is corpus.train.columns"),
        ("train: {path: a, columns: [0, 1]}", "line 5: .*greater than or equal to 1"),
        ("train: {url: 'https://host.invalid/a'}", "write sha256: unchecked"),
        ("train: {url: 'https://host.invalid/?id=1', sha256: unchecked}", "give one as `name`"),
        ("train: {url: 'https://host.invalid/', sha256: unchecked, name: ../a}", "name: .*pattern"),
        (f"train: {{path: a, sha256: {SHA256}}}", "go with url"),
        ("train: {path: a.gz, member: b}", "not named like a zip or tar"),
        ("train: a\n  valid: b\n  hold_out: {valid: 5}", "hold_out.valid would do nothing"),
        ("train: a\n  monolingual: [[a, b]]", "line 6: .*should be one file"),
        (
            "folder: f\n  train: [{url: 'http://a.invalid/c', sha256: unchecked},"
            " {url: 'http://b.invalid/c', sha256: unchecked}]",
            "two downloads would both be c",
        ),
    ],
)
def test_mistakes(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        corpus_with(tmp_path, text)


def test_a_description_has_no_folder_or_password(tmp_path):
    text = f"""folder: /home/me
  train: [[/home/me/a.no, private/a.en], {{path: ~/b.zip, member: b.tsv}}]
  more_tests: {{news: {{url: 'https://me:word@host.invalid/c.tmx', sha256: {SHA256}}}}}
  monolingual: /home/me/d.no"""
    assert json.loads(json.dumps(corpus_with(tmp_path, text).described())) == {
        "source": "no",
        "target": "en",
        "train": [["a.no", "a.en"], {"path": "b.zip", "member": "b.tsv"}],
        "more_tests": {"news": [{"url": "https://host.invalid/c.tmx", "sha256": SHA256}]},
        "monolingual": ["d.no"],
        "encoding": "utf-8",
        "hold_out": {"seed": 1},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: [a.en.gz, a.no.gz]", "train: a.en.gz and a.no.gz seem swapped"),
        ("train: a\n  test: [english.txt, norwegian.txt]", "test: english.txt and"),
        ("train: a\n  more_tests: {flores: [dev.eng_Latn, dev.nor_Latn]}", "flores: dev.eng_Latn and"),
        ("train: [{path: a.zip, member: b/c.en}, {path: a.zip, member: b/c.no}]", "b/c.en and b/c.no"),
        ("train: [{path: a.en.sgm.txt, format: sgml}, a.no]", "seem swapped"),
        ("train: [train_en.txt, train_no.txt]", "train_en.txt and train_no.txt seem swapped"),
        ("train: [EN-2024-train.txt.gz, NO-2024-train.txt.gz]", "seem swapped"),
        ("train: [data/English/train.txt, data/Norwegian/train.txt]", "data/English/train.txt and data/Nor"),
        ("train: [train.en.tok.gz, train.no.tok.gz]", "seem swapped"),
        ("train: [en/train_en.txt, no/train_no.txt]", "seem swapped"),
        ("train: [en-US/train.txt, no-NO/train.txt]", "seem swapped"),
        ("train: [train_en-GB.txt, train_no.txt]", "seem swapped"),
        ("train: [dev_eng_Latn.txt, dev_nor.txt]", "seem swapped"),
        ("train: [my_EN.txt, my_NO.txt]", "seem swapped"),
        ("train: [en/train.src, no/train.tgt]", "seem swapped"),
        ("train: [{path: en.zip, member: a.txt}, {path: no.zip, member: a.txt}]", "en.zip/a.txt and no.zip"),
        ("train: a\n  test: [b.no, b.no]", "test: b.no is both the source and the target"),
        ("train: a\n  monolingual: news.en", "source language, no, which news.en"),
        ("train: a\n  target_monolingual: [a.en, b.no]", "target language, en, which b.no"),
    ],
)
def test_files_named_for_the_other_language_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        require_right_sides(corpus_with(tmp_path, text))


@pytest.mark.parametrize(
    "split",
    [
        "[a.en-no.no, a.en-no.en]",
        "[a.en-no, a.no-en]",
        "[to.en.src, to.no.ref]\n  monolingual: to.en.src",
        "[train_no.txt, train_en.txt]",
        "[en/train.no, no/train.en]",
        "[en/train.no, no/train.no]",
        "[to_en.txt, to_no.txt]",
        "[no-NO/train.txt, en-US/train.txt]",
        "[to_en_input.txt, to_no_output.txt]",
    ],
)
def test_a_name_that_leaves_doubt_passes(tmp_path, split):
    assert require_right_sides(corpus_with(tmp_path, f"train: {split}")) is None


@pytest.mark.parametrize(
    ("split", "warning"),
    [
        ("[a.no, a.fr]", "a.fr is read as en"),
        ("[a.en, a.ref]", "a.en is read as no"),
        ("[a.no, b.no]", "b.no is read as en"),
        *((plain, None) for plain in ["[a.no, a.en]", "[a.no, a.ref]", "[a.sl, a.tl]", "[a.en]"]),
    ],
)
def test_one_name_of_another_language_gets_a_warning(tmp_path, caplog, split, warning):
    require_right_sides(corpus_with(tmp_path, f"train: {split}"))
    assert warning in caplog.text if warning else not caplog.text
