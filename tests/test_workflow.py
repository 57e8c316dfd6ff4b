"""The smoke study."""

import json
import re
import shutil
import sys
import zipfile
from itertools import product

import pytest
from fairseq.data.indexed_dataset import MMapIndexedDataset

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.text import count_lines, read_lines, write_lines
from amortized_nmt.report.build import build_report
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.stored.nbest import read_nbest
from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.systems import SYSTEMS
from tiny import ROOT, assert_refused, command
from workflows import change_config, rules_run, run, scores_in


def test_the_promised_files_line_up(results):
    pseudo = results / "pseudo" / "seed1"
    assert list(read_lines(pseudo / "source.txt")) == list(read_lines(results / "corpus" / "train.de"))
    assert (
        count_lines(pseudo / "bsr.txt")
        == count_lines(pseudo / "beam.txt")
        == count_lines(pseudo / "source.txt")
    )
    assert {each.name for each in (results / "models" / "seed1").iterdir()} == {
        "forward",
        "reverse",
        "kd",
        "kd_beam",
        "il",
        "q",
        "rl",
    }
    for system in SYSTEMS:
        lines = list(read_lines(results / "translations" / "seed1" / "odd" / f"{system}.txt"))
        assert [bool(line) for line in lines] == [True, False, True, True]
    assert "odd.de, line 3, has" in (results.parents[1] / "stderr.txt").read_text()


def test_the_reverse_teacher_alone_has_its_own_settings(results):
    found = {}
    for name in ("forward", "reverse", "kd"):
        model = read_description(results / "models" / "seed1" / name)
        found[name] = (model.architecture["width"], model.training["settings"]["max_updates"])
    assert found == {"forward": (32, 150), "reverse": (64, 100), "kd": (32, 150)}


@pytest.mark.parametrize("split", ["test", "odd"])
def test_every_bleu_chrf_and_ter_is_the_sacrebleu_commands(results, split):
    scores = scores_in(results)
    for system in SYSTEMS:
        files = (
            results / "corpus" / f"{split}.en",
            "-i",
            results / "translations" / "seed1" / split / f"{system}.txt",
        )
        theirs = json.loads(command("sacrebleu", *files, "-m", "bleu", "chrf", "ter", "-b", "-w", 6).stdout)
        assert [scores[system, split, name] for name in ("bleu", "chrf", "ter")] == pytest.approx(
            theirs, abs=1e-6
        )


def test_each_output_is_what_translate_gives(results):
    models, tuned = results / "models" / "seed1", read_json(results / "tuned.json")
    bsr = ["forward", "--beam", tuned["beam"], "--reverse", "reverse", "--gamma", tuned["gamma"]]
    for output, split, words in [
        ("translations/seed1/test/greedy.txt", "test", ["forward"]),
        ("translations/seed1/test/kd.txt", "test", ["kd"]),
        ("translations/seed1/test/bsr.txt", "test", bsr),
        ("pseudo/seed1/bsr.txt", "train", bsr),
        ("pseudo/seed1/beam.txt", "train", ["forward", "--beam", 3]),
    ]:
        sources = (results / "corpus" / f"{split}.de").read_bytes()
        done = command("amortized-nmt", "translate", *words, stdin=sources, cwd=models)
        assert done.stdout == (results / output).read_text(), output
    assert scores_in(results)["bsr", "valid", "bleu"] == tuned["valid_bleu"]


def test_reference_rewards_are_what_score_gives_without_the_empty_line(results):
    files = [results / "corpus" / f"odd.{language}" for language in ("de", "en")]
    words = ["score", "--forward", "forward", "--reverse", "reverse", *files]
    rows = command("amortized-nmt", *words, cwd=results / "models" / "seed1").stdout.splitlines()
    there, back = (sum(float(rows[line].split("\t")[column]) for line in (1, 3, 4)) / 3 for column in (0, 1))
    scores, gamma = scores_in(results), read_json(results / "tuned.json")["gamma"]
    ours = [scores["reference", "odd", name] for name in ("forward_reward", "reverse_reward", "reward")]
    assert ours == pytest.approx([there, back, there + gamma * back], abs=1e-3)


def test_the_report_shows_the_scores_and_says_synthetic(study, results):
    scores, page, shown = scores_in(results), (results / "report.html").read_text(), run(study, "show").stdout
    for system, text in product(SYSTEMS, [page, shown]):
        assert f"{scores[system, 'test', 'bleu']:.2f} [" in text
        assert f"{scores[system, 'test', 'reward']:.2f}" in text
    assert str(results / "report.html") in shown
    assert all(
        "synthetic" in path.read_text() for path in [results / "report.html", *results.glob("tables/*.md")]
    )
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_the_best_point_of_a_grid_is_the_student_and_is_shown(results):
    grid = read_tsv(results / "grids" / "il.tsv")
    assert [row["settings"] for row in grid] == ["p 0.0", "p 0.5"]
    (chosen,) = [row for row in grid if row["chosen"] == "1"]
    best = max(float(row["valid_bleu"]) for row in grid)
    assert float(chosen["valid_bleu"]) == best == scores_in(results)["il", "valid", "bleu"]
    assert ["il", "p", chosen["settings"][2:]] in [
        list(row.values()) for row in read_tsv(results / "tables" / "students.tsv")
    ]
    assert all(row["settings"] in (results / "report.html").read_text() for row in grid)


@pytest.mark.parametrize("student", ["il", "q", "rl"])
def test_a_students_curves_agree_with_its_evaluation(results, student):
    kept = read_json(results / "models" / "seed1" / student / "model.json")["training"]["selected"]
    for metric in ("bleu", "forward_reward", "reverse_reward", "reward"):
        assert kept[f"valid_{metric}"] == pytest.approx(
            scores_in(results)[student, "valid", metric], abs=1e-3
        )


def test_the_report_counts_every_job_in_its_stage(results):
    costs = {row["stage"]: row for row in read_tsv(results / "tables" / "costs.tsv")}
    stages = {
        "data",
        "teachers",
        "tune",
        "pseudo_corpus",
        "trajectories",
        "kd",
        "kd_beam",
        "il",
        "q",
        "rl",
        "evaluate",
    }
    assert costs.keys() == stages
    assert {row["unfinished"] for row in costs.values()} == {"0"}
    assert (costs["teachers"]["attempts"], costs["teachers"]["unfinished"]) == ("2", "0")
    measured = sum(float(read_tsv(path)[0]["s"]) for path in results.glob("benchmarks/train.[fr]*"))
    (teachers,) = [
        each for each in read_json(results / "summary.json")["costs"] if each["stage"] == "teachers"
    ]
    trained = sum(
        read_json(path)["training"]["seconds"] for path in results.glob("models/*/[fr]*/model.json")
    )
    assert trained < 3600 * teachers["core_hours"] < measured


def test_estimate_prints_hours_disk_and_shards_and_trains_nothing(copy):
    done = run(copy, "estimate")
    assert rules_run(done) == {"time_sample", "estimate"}
    assert re.search(r"\| teachers +\| +\d\.\d+ \| +\d\.\d+ \|", done.stdout)
    assert "Set pseudo_corpus.shards to about 1; it is 2. Timed on" in done.stdout


def test_the_page_escapes_text_gives_its_caveats_and_needs_no_torch(results, tmp_path):
    summary = read_json(results / "summary.json")
    summary["timings"][0]["device"] = "<script>&&"
    (q,) = (model for model in summary["models"] if model["name"] == "q")
    q["method"]["shares"]["bsr"] = 0.4
    write_json(tmp_path / "summary.json", summary)
    build_report(
        [results / "intervals.tsv", results / "tuning.tsv", tmp_path / "summary.json"], tmp_path / "page.html"
    )
    for text in ("&lt;script&gt;&amp;&amp;", "speeds are from different devices", "the trajectories of bsr."):
        assert text in (tmp_path / "page.html").read_text()
        assert text not in (results / "report.html").read_text()
    code = "import sys, amortized_nmt.report.build; print('torch' in sys.modules)"
    assert command(sys.executable.rsplit("/")[-1], "-c", code).stdout == "False\n"


def test_snakemakes_own_report_has_a_caption_for_every_item(copy):
    done = run(copy, "--report", "archive.zip")
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(copy / "archive.zip") as archive:
        (page,) = (
            archive.read(name).decode() for name in archive.namelist() if name == "archive/report.html"
        )
    items = json.JSONDecoder().raw_decode(page[page.index('var results = {"') + len("var results = ") :])[0]
    assert len(items) > 20
    assert len({each["caption"] for each in items.values()}) == len(items)


def test_a_missing_file_is_refused_though_an_earlier_corpus_is_there(study):
    done = run(study, "--config", "corpus={more_tests: {odd: [od.de, od.en]}}")
    assert_refused(done, f"no file {study / 'od.de'}")


def test_a_missing_tokeniser_stops_before_any_job(study):
    done = run(study, "--dry-run", "--config", "bleu={source_tokenizer: ja-mecab}")
    assert_refused(done, "bleu.source_tokenizer")


@pytest.mark.parametrize(
    ("words", "wanted", "unwanted"),
    [
        (["data"], "binarize", "train_teacher"),
        (["tune"], "tune_reranking", "scatter"),
        (["pseudo_corpus"], "gather", "distil"),
        (["kd"], "distil", "decode_student"),
        (["kd_beam"], "distil", "tune_reranking"),
        (["il"], "fine_tune", "trajectories"),
        (["il"], "distil", "trajectories"),
        (["q"], "fine_tune", "distil"),
        (["rl"], "train_on_reward", "scatter"),
        (["nat"], "tune_nat", "refine"),
        (
            ["nat", "--config", "nat={data: references, variants: {mrt: {risk: bleu}}}"],
            "tune_nat",
            "train_teacher",
        ),
        (["export"], "convert", "fetch_checkpoint"),
        (["--config", "evaluation={comet: some/name}"], "learned_metric", "convert"),
        (["evaluate"], "scores", "build_report"),
        (["fetch", "--configfile", ROOT / "studies" / "multi30k.yaml"], "download", "synthesize"),
        (["--config=slurm.partition=one,two", "teachers"], "train_teacher", "search"),
        (["--config", "systems=[greedy,bsr]"], "build_report", "scatter"),
    ],
)
def test_targets_stop_at_their_stage(tmp_path, words, wanted, unwanted):
    shutil.copy(ROOT / "studies" / "smoke.yaml", tmp_path / "config.yaml")
    planned = rules_run(run(tmp_path, *words, "--dry-run"))
    assert wanted in planned
    assert unwanted not in planned


def test_a_misspelt_setting_stops_before_any_job(tmp_path):
    (tmp_path / "config.yaml").write_text(
        (ROOT / "studies" / "smoke.yaml").read_text().replace("shards", "shard")
    )
    assert_refused(run(tmp_path), "config.yaml, line", "the nearest is pseudo_corpus.shards")
    assert not (tmp_path / "results").exists()


def test_a_precision_that_the_device_lacks_stops_before_training(tmp_path):
    shutil.copy(ROOT / "studies" / "smoke.yaml", tmp_path / "config.yaml")
    done = run(tmp_path, "--config", "search.precision=fp16", "resources={device: cpu}")
    assert_refused(done, "precision fp16 is not available on cpu")
    assert not list(tmp_path.glob("results/*/models/*/*"))


def test_exchanging_the_languages_alone_stops_before_any_job(corpus, tmp_path):
    files = json.dumps(list(map(str, corpus.texts["train"])))
    (tmp_path / "config.yaml").write_text(f"study: s\ncorpus: {{source: en, target: de, train: {files}}}")
    assert_refused(run(tmp_path), "train.de and train.en seem swapped")


@pytest.mark.parametrize(
    ("file", "addition", "message"),
    [("train.en", b"One more.\n", "train.en has 1,501"), ("test.de", b"sch\xf6n\n", "test.de, line 41")],
)
def test_a_bad_corpus_stops_before_training(corpus, tmp_path, file, addition, message):
    words = []
    for split, pair in corpus.texts.items():
        words += [f"--{split}", *(shutil.copy(path, tmp_path) for path in pair)]
    assert command("amortized-nmt", "init", tmp_path, *words).returncode == 0
    with (tmp_path / file).open("ab") as damaged:
        damaged.write(addition)
    done = run(tmp_path)
    assert_refused(done, message)
    assert "rule train_teacher" not in done.stderr
    assert not list(tmp_path.glob("results/*/corpus/train.*"))


def test_with_moses_the_students_learn_the_winners_own_tokens(tmp_path):
    assert command("amortized-nmt", "init", tmp_path, "--preset", "smoke").returncode == 0
    sides = {"de": "Er geht {0}. Sie kommt {0}.", "en": "He leaves {0}. She comes {0}."}
    for language, pattern in sides.items():
        write_lines(tmp_path / f"c.{language}", (pattern.format(number) for number in range(200)))
    settings = {
        "corpus": {
            "source": "de",
            "target": "en",
            "train": ["c.de", "c.en"],
            "hold_out": {"valid": 5, "test": 5},
        },
        "subwords": {"algorithm": "subword_nmt", "size": 300, "moses": {"lowercase": True}},
        "bleu": {"lowercase": True, "chrf_lowercase": True},
        "pseudo_corpus": {"shards": 1},
    }
    change_config(tmp_path, lambda config: config.update(settings))
    results = tmp_path / "results" / "smoke"
    assert "binarize_pseudo_corpus" in rules_run(run(tmp_path, "results/smoke/work/binary/seed1/beam"))
    (lists,) = results.glob("work/nbest/seed1/train.*/forward.*")
    winners = [candidates[0].tokens for candidates in read_nbest(lists)]
    learned = MMapIndexedDataset(str(results / "work" / "binary" / "seed1" / "beam" / "train.de-en.en"))
    assert [learned[number].tolist()[:-1] for number in range(len(learned))] == winners
    vocabulary = Vocabulary(results / "corpus" / "vocabulary.json", "en")
    assert list(map(vocabulary.encode, read_lines(results / "pseudo" / "seed1" / "beam.txt"))) != winners
