"""The paper's three studies, on small synthetic downloads with the layout of the real ones."""

import gzip
import hashlib
import random
import re
from urllib.parse import urlsplit

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.tasks.translation import TranslationTask

from amortized_nmt.corpus.download import fetch
from amortized_nmt.corpus.reading import read_split
from amortized_nmt.corpus.synthetic.grammar import Grammar
from amortized_nmt.corpus.text import read_lines, read_pairs
from amortized_nmt.settings.corpus_files import CorpusFile, Reading
from amortized_nmt.settings.loading import load_study
from amortized_nmt.stored.atomic import read_json
from amortized_nmt.training.arguments import model_arguments
from corpora import as_iwslt_xml, as_sgml, as_tags, as_tmx, lines_of, packed, saved, serving
from tiny import ROOT, command
from workflows import change_config, rules_run, run


def preset(name):
    return load_study([ROOT / "studies" / f"{name}.yaml"])


def synthetic_pairs(count, seed):
    grammar = Grammar(random.Random(seed), 0)
    return [grammar.sentence() for _ in range(count)]


def members(names, pairs, write=lines_of):
    return {name: write(side) for name, side in zip(names, zip(*pairs, strict=True), strict=True)}


@pytest.mark.parametrize(
    ("name", "rows", "parameters"),
    [
        ("iwslt14_de_en", (8848, 6632), 39_469_056),
        ("wmt16_ro_en", (34_976,) * 2, 62_046_208),
        ("wmt14_de_en", (32_768,) * 2, 209_911_808),
    ],
)
def test_parameter_counts_are_the_papers(name, rows, parameters):
    study, dictionaries = preset(name), {size: Dictionary() for size in rows}
    for size, dictionary in dictionaries.items():
        for number in range(len(dictionary), size):
            dictionary.add_symbol(str(number))
    languages = [study.corpus.source, study.corpus.target]
    arguments = model_arguments("autoregressive", languages, study.model, study.cleaning.max_length)
    with torch.device("meta"):
        model = TranslationTask(arguments, *map(dictionaries.get, rows)).build_model(arguments)
    assert sum(weight.numel() for weight in model.parameters()) == parameters
    assert study.subwords.joint_dictionary == (len(dictionaries) == 1)


def wmt14_downloads(served, train, valid, test):
    stems = {
        "europarl-v7": "training/europarl-v7",
        "commoncrawl": "commoncrawl",
        "nc-v9": "training/news-commentary-v9",
    }
    for index, (archive, stem) in enumerate(stems.items()):
        wanted = members([f"{stem}.de-en.de", f"{stem}.de-en.en"], train[2 * index : 2 * index + 2])
        packed(served / f"training-parallel-{archive}.tgz", {f"{stem}.fr-en.en": "No\n", **wanted})
    packed(
        served / "test.tgz",
        members([f"test/newstest2013-src.{each}.sgm" for each in ("de", "en")], valid, as_sgml),
    )
    names = [f"test-full/newstest2014-deen-{each}.sgm" for each in ("src.de", "ref.en")]
    packed(served / "test-full.tgz", members(names, test, as_sgml))


def wmt16_downloads(served, train, valid, test):
    names = [f"training-parallel-ep-v8/europarl-v8.ro-en.{each}" for each in ("ro", "en")]
    packed(served / "training-parallel-ep-v8.tgz", members(names, train[:3]))
    saved(served, "download.php", gzip.compress(as_tmx(train[3:], ("ro", "en")).encode()))
    for stem, pairs in (("dev", valid), ("test", test)):
        names = [f"{stem}/news{stem}2016-roen-{each}.sgm" for each in ("src.ro", "ref.en")]
        packed(served / f"{stem}.tgz", members(names, pairs, as_sgml))


@pytest.mark.parametrize(
    ("name", "pack"), [("wmt14_de_en", wmt14_downloads), ("wmt16_ro_en", wmt16_downloads)]
)
def test_the_wmt_presets_find_their_text_in_the_downloads(tmp_path, name, pack):
    splits = {split: synthetic_pairs(6, seed) for seed, split in enumerate(["train", "valid", "test"])}
    pack(tmp_path, **splits)
    corpus = preset(name).corpus

    def fetched(file, address):
        served, algorithm = urlsplit(file.url).path.rpartition("/")[2], "md5" if file.md5 else "sha256"
        digest = hashlib.new(algorithm, (tmp_path / served).read_bytes()).hexdigest()
        path = tmp_path / "fetched" / file.file_name
        fetch(f"{address}/{served}", file.model_copy(update={algorithm: digest}).checksum, None, path)
        return CorpusFile(path=str(path), **file.options)

    with serving(tmp_path) as address:
        for split, pairs in splits.items():
            parts = [[fetched(file, address) for file in part] for part in corpus.parts[split]]
            assert list(read_split(Reading(source=corpus.source, target=corpus.target, parts=parts))) == pairs


def test_iwslt_from_its_download_to_fairseqs_files(tmp_path):
    kept = [(f"Satz {number}: {german}",) * 2 for number, (german, _) in enumerate(synthetic_pairs(50, 1))]
    # To Moses, each comma is a word.
    train = [*kept[:9], ("ja " * 176,) * 2, ("a, b, c", "a b c"), ("", "a"), *kept[9:]]
    content = members([f"de-en/train.tags.de-en.{each}" for each in ("de", "en")], train, as_tags)
    sets = ["TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"]
    for name in sorted(sets):
        names = [f"de-en/IWSLT14.{name}.de-en.{each}.xml" for each in ("de", "en")]
        content |= members(names, [(f"Geht’s {name}?", "It’s R&D.")], as_iwslt_xml)
    digest = hashlib.sha256(packed(tmp_path / "de-en.tgz", content).read_bytes()).hexdigest()
    folder, results = tmp_path / "it's $mine", tmp_path / "it's $mine" / "results" / "iwslt14_de_en"
    assert command("amortized-nmt", "init", folder, "--preset", "iwslt14_de_en").returncode == 0
    saved(folder, "more.de", "Neu\nGeht's TED.tst2011?\n")
    with serving(tmp_path) as address:
        settings = re.sub(r"url: \S+/", f"url: {address}/", (folder / "config.yaml").read_text())
        saved(folder, "config.yaml", settings.replace("  hold_out:", "  monolingual: more.de\n  hold_out:"))
        done = run(folder, "data")

    assert {"read_corpus", "filter_words", "hold_out", "binarize"} <= rules_run(done)
    assert f"has sha256 {digest}, which was not checked" in done.stderr
    found = {
        split: list(read_pairs(*(results / "corpus" / f"{split}.{each}" for each in ("de", "en"))))
        for split in ("train", "valid", "test")
    }
    assert found["test"] == [(f"Geht's {name}?", "It's R&D.") for name in sets]
    assert found["valid"] == [kept[22], kept[45]]
    assert found["train"] == [pair for pair in kept if pair not in found["valid"]]
    counts = read_json(results / "corpus" / "cleaning.json")
    dropped = {reason: count for reason, count in counts["dropped"].items() if count}
    assert (counts["read"], dropped) == (
        53,
        {"empty": 1, "too_many_words": 1, "word_ratio": 1, "held_out": 2},
    )
    assert list(read_lines(results / "corpus" / "monolingual.de")) == ["Neu"]

    # The same files in another order, which Snakemake's comparison of inputs would miss.
    change_config(folder, lambda config: config["corpus"]["test"].reverse())
    again = rules_run(run(folder, "data", "--dry-run"))
    assert "read_corpus" in again
    assert not again & {"download", "filter_words", "hold_out"}
