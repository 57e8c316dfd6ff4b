"""The Python interface, and `translate` in a pipe."""

import itertools
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy
import pandas
import pytest
import torch

import amortized_nmt
from amortized_nmt.cli.streaming import as_they_come
from amortized_nmt.corpus.text import read_lines
from amortized_nmt.search.beam import beam_search
from amortized_nmt.settings.training import DirectReward, Imitation, QLearning
from amortized_nmt.stored.atomic import read_json, write_json
from stock_fairseq import StockModel
from tiny import ROOT


def test_score_and_rerank_have_fairseqs_scores(forward, reverse, corpus, lines, sources):
    loaded, references = (
        amortized_nmt.load(forward.folder, str(reverse.folder)),
        list(read_lines(corpus.texts["test"][1])),
    )
    targets = forward.encode_translations(references[:3], "")
    there = StockModel(forward.folder).score(sources[:1] * 3, targets, 3)
    back = StockModel(reverse.folder).score(targets, sources[:1] * 3, 3)
    scored = loaded.score(lines[:1] * 3, references[:3], gamma=0.5)
    expected = [left + 0.5 * right for left, right in zip(there, back, strict=True)]
    assert [each.reward for each in scored] == pytest.approx(expected, abs=1e-3)
    ranked, nothing = loaded.rerank(lines[:2], [references[2::-1], []], 0.5)
    assert [each.translation for each in ranked] == [
        text for _, text in sorted(zip(expected, references, strict=False))
    ][::-1]
    assert nothing == []


def test_translate_searches_as_asked(forward, reverse, language_model, lines, sources):
    loaded = amortized_nmt.load(forward.folder, reverse.folder, language_model.folder)
    lists = [
        [forward.vocabulary.decode(each.tokens) for each in found]
        for found in beam_search(forward.network, sources, 5)
    ]
    assert loaded.translate(lines, beam=5) == [found[0] for found in lists]
    winners = {weight: loaded.translate(lines, 5, 0.9, weight) for weight in (0, 2)}
    assert winners[0] != winners[2]
    for weight, found in winners.items():
        # A model may spell a word in other subwords than its text has, and then scores differ.
        best = [ranked[0].translation for ranked in loaded.rerank(lines, lists, 0.9, weight)]
        assert sum(map(str.__eq__, best, found)) >= len(lines) - 2
    assert (
        next(loaded.stream(itertools.repeat(lines[0] + "\r\n"), beam=20))
        == loaded.translate(lines[:1], 20)[0]
    )


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "changed",
    [
        lambda: default_dtype(torch.float64),
        lambda: default_dtype(torch.bfloat16),
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
    ],
    ids=["fp64", "bf16", "device", "autocast"],
)
def test_a_programs_own_defaults_for_torch_change_no_result(forward, reverse, lines, changed):
    def results(loaded):
        translations = loaded.translate(lines, beam=5, gamma=0.9)
        return translations, loaded.score(lines, translations, gamma=0.9)

    earlier = amortized_nmt.load(forward.folder, reverse.folder)
    expected = results(earlier)
    with changed():
        assert results(earlier) == results(amortized_nmt.load(forward.folder, reverse.folder)) == expected


def test_numbers_and_devices_may_be_numpys_and_torchs(forward, reverse, lines):
    loaded = amortized_nmt.load(forward.folder, reverse.folder, device=torch.device("cpu"))
    assert loaded.translate(lines, numpy.int64(5), numpy.float32(0.5)) == loaded.translate(lines, 5, 0.5)


def test_a_candidate_that_is_cut_is_named_by_its_source(forward, reverse, caplog):
    amortized_nmt.load(forward.folder, reverse.folder).rerank(["a", "b"], [["c", "d"], ["The man " * 200]], 1)
    assert "the candidates of source 2, line 1, has" in caplog.text


def test_a_dictionary_or_a_set_gets_a_warning_where_it_may_mislead(forward, reverse, caplog):
    pair = amortized_nmt.load(forward.folder, reverse.folder)
    pair.translate({"a", "b"})
    pair.rerank(pandas.Series(["a"]), [{"b", "c"}], 1)
    assert not caplog.text
    pair.translate({"de": ["a"]})
    pair.score(["a", "b"], {"c", "d"})
    assert "sentences is a dictionary" in caplog.text and "translations is a set" in caplog.text


def test_mistakes_are_named(forward, reverse):
    alone, pair = amortized_nmt.load(forward.folder), amortized_nmt.load(forward.folder, reverse.folder)
    for attempt, message in [
        (lambda: alone.translate("Der Mann."), "not one string"),
        (lambda: alone.translate(pandas.DataFrame({"de": ["a", "b"]})), "one column of the table"),
        (lambda: alone.translate(["a", "b\nc"]), "line 2, should be one line"),
        (lambda: alone.translate(["a"], beam=0), "beam should be from 1"),
        (lambda: alone.translate(["a"], beam=2.0), "and whole"),
        (lambda: alone.translate(["a", None]), "line 2, should be a string"),
        (lambda: alone.translate(None), "a list of sentences, not NoneType"),
        (lambda: pair.translate(["a"], gamma="0.9"), "gamma should be a number"),
        (lambda: pair.translate(["a"], gamma=numpy.ones(2)), "gamma should be a number"),
        (lambda: pair.score(["a"], ["b"], 1, None), "lm_weight should be a number"),
        (lambda: pair.rerank(["a", "b"], [["c"], [None]], 1), "candidates of source 2, line 1"),
        (lambda: pair.rerank(["a"], [["b", "c"]], None), "gamma should be a number"),
        (lambda: pair.score(["a"], ["\udce4"]), "translations, line 1, has U.DCE4"),
        (lambda: amortized_nmt.load(None, reverse.folder), "path of its folder, not by None"),
        (lambda: amortized_nmt.load(forward.folder, passes=0), "passes should be from 1"),
        (lambda: alone.score(["a"], ["b"]), "needs a reverse model"),
        (lambda: pair.score(["a"], ["b", "c"]), "1 sources, but translations for 2"),
        (lambda: pair.translate(["a"], gamma=1, lm_weight=1), "a language model"),
        (
            lambda: amortized_nmt.load(forward.folder, reverse.folder, forward.folder),
            "is not a language model of en",
        ),
    ]:
        with pytest.raises(amortized_nmt.UserError, match=message):
            attempt()


def test_the_manuals_example_runs(forward, reverse, tmp_path, monkeypatch):
    models = tmp_path / "results" / "demo" / "models" / "seed1"
    for name, model in {"kd": forward, "forward": forward, "reverse": reverse}.items():
        shutil.copytree(model.folder, models / name)
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["best"].reward < 0


def test_a_pipe_is_answered_line_by_line_without_fairseq(forward, lines, tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", "amortized_nmt.cli.main", "translate", forward.folder]
    expected = amortized_nmt.load(forward.folder).translate(lines[:3])
    with (
        (tmp_path / "imports").open("w") as imports,
        subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=imports, text=True
        ) as process,
    ):
        for line, answer in zip(lines, expected, strict=False):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{answer}\n"
        # As under `head`: the reader leaves while more input may come.
        process.stdout.close()
        print(lines[0], file=process.stdin, flush=True)
        assert process.wait(60) == 141
    imported = re.findall(r"\| +(\w+)$", (tmp_path / "imports").read_text(), re.MULTILINE)
    assert "torch" in imported
    assert "fairseq" not in imported


def test_batches_keep_order_and_lines_before_an_error():
    def lines():
        yield from map(str, range(1000))
        raise amortized_nmt.UserError("line 1001")

    batches = []
    with pytest.raises(amortized_nmt.UserError, match="1001"):
        batches.extend(as_they_come(lines(), 50))
    assert list(itertools.chain(*batches)) == list(map(str, range(1000)))
    assert max(map(len, batches)) <= 50


@pytest.mark.parametrize("settings", [Imitation, QLearning, DirectReward])
def test_a_student_without_probabilities_gets_a_warning_as_a_teacher(
    forward, reverse, tmp_path, caplog, settings
):
    folder = shutil.copytree(forward.folder, tmp_path / "student")
    description = read_json(folder / "model.json")
    description["training"]["method"] = settings().model_dump(exclude={"training"})
    write_json(folder / "model.json", description)
    amortized_nmt.load(folder)
    assert not caplog.text
    amortized_nmt.load(folder, reverse.folder)
    assert ("are not log-probabilities" in caplog.text) == (settings is not Imitation)
