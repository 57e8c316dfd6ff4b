import gzip
import json
import shutil

import pytest

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.settings.loading import load_study
from amortized_nmt.tokens import best_candidate
from corpora import as_sgml, saved
from stock_fairseq import StockModel
from tiny import assert_refused, command


def cli(*words, **options):
    return command("amortized-nmt", *words, **options)


def test_translate_gives_one_line_for_each(forward, lines, tmp_path):
    moved = shutil.copytree(forward.folder, tmp_path / "a $moved 'model'")
    odd = ["", "  ", "Der\rMann\u2028<unk> </s> ||| 日本", "Der Mann " * 100]
    done = cli("translate", moved, stdin="\r\n".join([lines[0], *odd, lines[1]]).encode("utf-8-sig"))
    first, empty, blank, strange, long, last, after = done.stdout.split("\n")
    expected = StockModel(moved).generate(forward.encode_sources(lines[:2], ""), 1, 1)
    assert [first, last] == [forward.vocabulary.decode(best.tokens) for (best,) in expected]
    assert (empty, blank, after, done.returncode) == ("", "", "", 0)
    assert strange and long
    assert "line 5, has 200 subwords" in done.stderr


def test_reranking_picks_what_fairseqs_scores_pick(forward, reverse, lines, sources, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "nbest")
    words = ["--beam", 6, "--reverse", reverse.folder, "--gamma", 0.9, "--nbest", tmp_path / "link"]
    done = cli("translate", forward.folder, *words, stdin="\n".join(lines[:8]).encode())
    back, expected = StockModel(reverse.folder), []
    for source, found in zip(sources, StockModel(forward.folder).generate(sources[:8], 6, 1), strict=False):
        scores = back.score([each.tokens for each in found], [source] * 6, 6)
        scored = [each._replace(reverse=score) for each, score in zip(found, scores, strict=True)]
        expected.append(best_candidate(scored, 0.9))
    assert done.stdout.splitlines() == [forward.vocabulary.decode(each.tokens) for each in expected]
    lists = [json.loads(line) for line in read_lines(tmp_path / "nbest")]
    assert [(len(found), found[0]["translation"]) for found in lists] == [
        (6, x) for x in done.stdout.splitlines()
    ]
    rewards = [each.reward(0.9) for each in expected]
    assert [found[0]["reward"] for found in lists] == pytest.approx(rewards, abs=1e-3)


def test_score_prints_fairseqs_scores(forward, reverse, corpus, lines, sources, tmp_path):
    files = saved(tmp_path, "test.de.sgm", as_sgml(lines)), corpus.texts["test"][1]
    done = cli("score", "--forward", forward.folder, "--reverse", reverse.folder, *files)
    header, *rows = (line.split("\t") for line in done.stdout.splitlines())
    targets = forward.encode_translations(read_lines(corpus.texts["test"][1]), "")
    there, back = ([float(cell) for cell in column] for column in zip(*rows, strict=True))
    assert header == ["forward_reward", "reverse_reward"]
    assert there == pytest.approx(StockModel(forward.folder).score(sources, targets, 8), abs=1e-3)
    assert back == pytest.approx(StockModel(reverse.folder).score(targets, sources, 8), abs=1e-3)


def test_score_takes_any_lines_for_text(forward, reverse, tmp_path):
    file = saved(tmp_path, "tabs.txt", "Der\tMann\n" * 6)
    done = cli(
        "score",
        "--forward",
        forward.folder,
        "--reverse",
        reverse.folder,
        file,
        "/dev/stdin",
        stdin=b"A\n" * 6,
    )
    assert len(done.stdout.splitlines()) == 7


def test_score_prints_nothing_for_misaligned_files(forward, reverse, corpus):
    files = corpus.texts["test"][0], corpus.texts["valid"][1]
    done = cli("score", "--forward", forward.folder, "--reverse", reverse.folder, *files)
    assert_refused(done, "test.de has 40 lines", "valid.en has 20")
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("words", "stdin", "message"),
    [
        (["missing"], b"", "missing is not a model folder"),
        (["forward", "--beam", "0"], b"", "--beam: should be a whole number from 1"),
        (["forward", "--gamma", "1"], b"", "--reverse and --gamma go together"),
        (
            ["forward", "--reverse", "forward", "--gamma", "1"],
            b"",
            "its reverse model must translate en to de",
        ),
        (
            ["forward", "--precision", "fp16", "--device", "cpu"],
            b"",
            "fp16 is not available on cpu: use fp32 or",
        ),
        (["forward", "--memory-mb", "100"], b"", "it must be at least"),
        (["forward", "--nbest", "missing/file"], b"", "--nbest: missing/file"),
        (["forward"], b"gut\nsch\xf6n\n", "standard input, line 2, is not utf-8 text"),
    ],
)
def test_translate_refuses(forward, words, stdin, message):
    assert_refused(cli("translate", *words, stdin=stdin, cwd=forward.folder.parent), message)


def own_corpus(folder, pairs=3):
    words = []
    for split in ("train", "valid", "test"):
        words += [f"--{split}", f"{split}: #1.no.gz", f"{split}.en"]
        count = pairs if split == "train" else 2
        (folder / words[-2]).write_bytes(gzip.compress(b"Hei\n" * count))
        write_lines(folder / words[-1], ["Hi"] * count)
    return words


@pytest.mark.parametrize(("pairs", "size", "width"), [(3, "small", 256), (100_000, "base", 512)])
def test_init_picks_a_size_and_says_so(tmp_path, pairs, size, width):
    done = cli("init", "my study", *own_corpus(tmp_path, pairs), cwd=tmp_path)
    assert f"{pairs:,} training pairs from no to en: using the preset {size}" in done.stderr
    study = load_study([tmp_path / "my study" / "config.yaml"])
    assert (study.study, study.corpus.source, study.model.width) == ("my_study", "no", width)
    assert study.corpus.train == [str(tmp_path / "train: #1.no.gz"), str(tmp_path / "train.en")]


def test_init_defaults_to_the_demo_and_never_overwrites(tmp_path):
    assert cli("init", tmp_path).returncode == 0
    assert_refused(cli("init", tmp_path, "--preset", "smoke"), "exists already")
    assert load_study([tmp_path / "config.yaml"]).study == "demo"


def test_init_and_run_refuse(tmp_path):
    words = own_corpus(tmp_path)
    for arguments, message in [
        (["init", "new", "--preset", "tiny"], "choose from demo, iwslt14_de_en"),
        (["init", "new", "--preset", "small"], "holds no data"),
        (["init", "new", *words, "--source", "en", "--target", "no"], "seem swapped"),
        (["init", "new", *words[:-1], "train.en"], "train.en has 3"),
        (["init", "new", *words, "--member", "a", "--member", "b"], "--member: applies to every file"),
        (["init", "new", *words, "--columns", "1", "2", "--columns", "2", "1"], "is given two values"),
        (["init", "new", *words, "--no-header", "--header"], "is given two values"),
        (["init", "new", *words, "--encoding", "utf-8", "--encoding", "cp1252"], "is given two values"),
        (["run", "new"], "new has no config.yaml"),
        (
            ["run", "new", "--configfile", "other.yaml"],
            "no file other.yaml. Its path starts from the current",
        ),
        (["run", "new", "--config", "seeds=[1]", "teachers"], "takes key=value, not teachers"),
        (["run", "new", "--config=q.form=plain"], "set q in a settings file"),
    ]:
        assert_refused(cli(*arguments, cwd=tmp_path), message)
    assert not (tmp_path / "new").exists()
