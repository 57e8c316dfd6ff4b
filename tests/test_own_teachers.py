"""A study of imported teachers, with monolingual text, a language model, an outside system and an export."""

import json
import shutil

import pytest
import yaml

import amortized_nmt
from amortized_nmt.cli.export import export
from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.exporting.card import with_card
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.costs import read_attempts
from amortized_nmt.stored.tables import read_tsv
from runs import same_weights
from tiny import assert_refused, command
from workflows import rules_run, run, scores_in

PAIRS, MONOLINGUAL = 150, 40
SHORT = {"learning_rate": 5e-3, "warmup_updates": 2, "max_updates": 12, "batch_tokens": 500}


@pytest.fixture(scope="module")
def own(corpus, imported, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    sources, targets = (list(read_lines(path)) for path in corpus.texts["train"])
    write_lines(folder / "train.de", sources[:PAIRS])
    write_lines(folder / "train.en", targets[:PAIRS])
    leak = next(read_lines(corpus.texts["test"][0]))
    write_lines(folder / "more.de", [*sources[PAIRS : PAIRS + MONOLINGUAL], "", leak, "Der Mann " * 100])
    write_lines(folder / "more.en", targets[-100:])
    write_lines(folder / "their output.txt", ["", "=1+1 <b>", *list(read_lines(corpus.texts["test"][1]))[2:]])
    held_out = {split: list(map(str, corpus.texts[split])) for split in ("valid", "test")}
    config = {
        "study": "own",
        "systems": ["greedy", "bsr", "kd", "q_references", "kd_int8"],
        "corpus": {"source": "de", "target": "en", "train": ["train.de", "train.en"], **held_out}
        | {"monolingual": ["more.de"], "target_monolingual": ["more.en"]},
        "teachers": {name: str(imported[name]) for name in ("forward", "reverse")},
        "external": {"theirs": "their output.txt"},
        "language_model": {"weight": [0.2, 0.4]},
        "cleaning": {"max_length": 60},
        "training": SHORT,
        "kd": {"model": {"encoder_layers": 2, "width": 16}},
        "q": {
            "training": SHORT,
            "value_updates": 2,
            "round_trajectories": 100,
            "shares": {
                "q_sample": 0,
                "q_greedy": 0.5,
                "teacher_sample": 0,
                "teacher_greedy": 0.5,
                "teacher_beam": 0,
                "teacher_wide_beam": 0,
            },
        },
        "rerank": {"gamma": [0.1, 0.9], "beam": 4},
        "pseudo_corpus": {"shards": 1},
        "evaluation": {"speed_sentences": 10, "bootstrap_samples": 100},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    done = run(folder, "report", "export")
    assert done.returncode == 0, done.stderr[-4000:]
    return folder / "results" / "own"


def test_no_teacher_is_trained_and_the_student_has_its_own_size(own, imported):
    trained = {
        each["job"].split(".")[1] for each in read_attempts(own / "costs") if each["job"].startswith("train.")
    }
    assert trained == {"lm", "kd", "q_references"}
    assert same_weights(own / "models/seed1/forward", imported["forward"])
    forms = {each["name"]: each["architecture"] for each in read_json(own / "summary.json")["models"]}
    assert forms["kd"] == forms["forward"] | {"encoder_layers": 2, "width": 16}
    assert forms["q_references"] == forms["forward"]
    shares = read_json(own / "models/seed1/q_references/model.json")["training"]["method"]["shares"]
    assert {kind: share for kind, share in shares.items() if share} == {
        "q_greedy": 0.4,
        "teacher_greedy": 0.4,
        "references": 0.2,
    }


def test_monolingual_sources_come_last_and_bsr_has_all_three_terms(own, corpus):
    sources, parallel = (
        list(read_lines(own / name)) for name in ("pseudo/seed1/source.txt", "corpus/train.de")
    )
    assert sources == parallel + list(read_lines(corpus.texts["train"][0]))[PAIRS : PAIRS + MONOLINGUAL]
    loaded = amortized_nmt.load(*(own / "models/seed1" / name for name in ("forward", "reverse", "lm")))
    tuned, scores = read_json(own / "tuned.json"), scores_in(own)
    assert list(read_lines(own / "pseudo/seed1/bsr.txt")) == loaded.translate(
        sources, 4, tuned["gamma"], tuned["lm_weight"]
    )
    terms = (scores["bsr", "test", f"{name}_reward"] for name in ("forward", "reverse", "lm"))
    assert scores["bsr", "test", "reward"] == pytest.approx(
        sum(map(float.__mul__, terms, (1, tuned["gamma"], tuned["lm_weight"])))
    )
    kept = read_json(own / "models/seed1/q_references/model.json")["training"]["selected"]
    assert kept["valid_reward"] == pytest.approx(scores["q_references", "valid", "reward"], abs=1e-3)


def test_an_outside_system_has_scores_and_rewards_and_no_speed(own):
    scores, files = scores_in(own), [own / "corpus/test.en", "-i", own.parents[1] / "their output.txt"]
    theirs = json.loads(command("sacrebleu", *files, "-m", "bleu", "chrf", "ter", "-b", "-w", 6).stdout)
    assert [scores["external_theirs", "test", name] for name in ("bleu", "chrf", "ter")] == pytest.approx(
        theirs, abs=1e-6
    )
    rewards = [read_tsv(own / f"rewards/seed1/test/{name}.tsv") for name in ("external_theirs", "reference")]
    terms = [[float(cell) for row in rows[2:] for cell in row.values()] for rows in rewards]
    assert terms[0] == pytest.approx(terms[1], abs=1e-3)
    assert (
        not {("external_theirs", "valid", "bleu"), ("external_theirs", "test", "sentences_per_second")}
        & scores.keys()
    )
    assert "external_theirs" in (own / "tables/main.md").read_text()


def test_the_export_is_a_system_and_its_card_has_its_scores(own, tmp_path):
    folder, scores = own / "exports/seed1/kd_int8", scores_in(own)
    outputs = amortized_nmt.load(folder).translate(read_lines(own / "corpus/test.de"))
    assert outputs == list(read_lines(own / "translations/seed1/test/kd_int8.txt"))
    row = [
        f"{scores['kd_int8', 'test', name]:,.2f}"
        for name in ("bleu", "chrf", "reward", "sentences_per_second")
    ]
    card = (folder / "README.md").read_text()
    assert f"| test | this export | {' | '.join(row)} |" in card
    assert f"{MONOLINGUAL} monolingual sources" in card
    export(own / "models/seed1/kd", tmp_path / "fp32", "fp32")
    card = (tmp_path / "fp32" / "README.md").read_text()
    assert "| test | its original |" in card
    assert "this export |" not in card


def test_a_card_has_its_own_seed_and_its_studys_warnings(own, tmp_path):
    summary = read_json(own / "summary.json")
    (kd,) = [model for model in summary["models"] if model["name"] == "kd"]
    summary |= {"models": [kd | {"seed": 2}, kd], "overlaps": {"news": 3}}  # one teacher can serve two seeds
    write_json(tmp_path / "summary.json", summary)
    with_card(own / "exports/seed1/kd_int8", tmp_path / "summary.json", own / "scores.tsv", tmp_path / "copy")
    card = (tmp_path / "copy" / "README.md").read_text()
    assert "| test | this export |" in card
    assert "3 pairs of the set news have a side in the training data" in card


def test_the_summary_has_the_students_cost_and_no_path(own):
    summary = read_json(own / "summary.json")
    jobs = [each for each in read_attempts(own / "costs") if each["stage"] in ("pseudo_corpus", "kd")]
    spent = sum(each["seconds"] for each in jobs if each["job"].startswith(("search.", "train.")))
    assert (
        summary["preparation"]["kd"]
        == summary["preparation"]["kd_int8"]
        == {"seconds": pytest.approx(spent), "unit": "core"}
    )
    assert str(own.parents[2]) not in (own / "summary.json").read_text() + (own / "report.html").read_text()


def test_mistakes_stop_the_study_before_any_training(own, imported, tmp_path):
    copy = shutil.copytree(
        own.parents[1], tmp_path / "copy", ignore=shutil.ignore_patterns("results", ".snakemake")
    )
    config = yaml.safe_load((copy / "config.yaml").read_text())
    for change, message in [
        ({"teachers": config["teachers"] | {"reverse": str(imported["forward"])}}, "needs one from en to de"),
        ({"model": {"width": 64}}, "remove `model`"),
        ({"reverse": {"model": {"width": 64}}}, "remove `reverse`"),
        ({"cleaning": {"max_length": 200}}, "has 160 learned positions"),
        ({"systems": ["q_ensemble"]}, "a second forward teacher"),
        ({"external": {"theirs": "absent.txt"}}, f"external.theirs: there is no file {copy}/absent.txt"),
        ({"external": {"theirs": "more.en"}}, "more.en has 100 lines, but set test has 40"),
    ]:
        (copy / "config.yaml").write_text(yaml.safe_dump(config | change))
        done = run(copy)
        assert_refused(done, message)
        assert "rule train_" not in done.stderr
    assert rules_run(run(own.parents[1], "report", "export", "--dry-run")) == set()
