"""What a change to a finished study runs again."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from amortized_nmt.corpus.text import read_lines, write_lines
from amortized_nmt.settings.schema import Study
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.costs import read_attempts
from amortized_nmt.stored.tables import read_tsv
from tiny import ROOT, assert_refused, command
from workflows import ODD_NAMES, change_config, rules_run, run, scores_in

TRAINING = {"train_teacher", "distil", "fine_tune", "train_on_reward", "pretrain_nat", "tune_nat"}


def documented_changes():
    """(example, the rules that it reruns itself, the rules that it spares)"""
    page = (ROOT / "docs" / "workflow.md").read_text()
    for example, rerun, kept in re.findall(r"^\| `(\w+: .*?)` \|(.*)\|(.*)\|$", page, re.MULTILINE):
        yield example, set(re.findall(r"`(\w+)`", rerun)), set(re.findall(r"`(\w+)`", kept))


def first_rules(done):
    """Those with a job that runs for a reason of its own: a changed setting, or a new output."""
    jobs = re.findall(
        r"^(?:local)?(?:rule|checkpoint) (\w+):.*?reason: (.*?)$", done.stdout + done.stderr, re.M | re.S
    )
    return {
        rule
        for rule, reason in jobs
        if "updated by another job" not in reason or "Params have changed" in reason
    } - {"report", "summary"}  # the summary shows every setting


@pytest.mark.parametrize(
    ("example", "rerun", "kept"),
    list(documented_changes()),
    ids=lambda each: str(each)[:30] * isinstance(each, str),
)
def test_the_manuals_table_of_changes(study, tmp_path, example, rerun, kept):
    (tmp_path / "change.yaml").write_text(example)
    done = run(study, "--dry-run", "--configfile", study / "config.yaml", tmp_path / "change.yaml")
    assert first_rules(done) == rerun
    assert not rules_run(done) & kept


def test_that_table_has_every_section_and_only_real_rules(study):
    examples, reruns, kept = zip(*documented_changes(), strict=True)
    assert {example.partition(":")[0] for example in examples} == Study.model_fields.keys() - {"teachers"}
    listed = {line.split()[0] for line in run(study, "--list-rules").stdout.splitlines() if line}
    assert set().union(*reruns, *kept) <= listed


def test_a_second_run_does_nothing(study):
    done = run(study)
    assert rules_run(done) == set()
    assert done.stderr.count("Nothing to be done") == 1
    assert "no record" not in done.stderr


def test_results_copied_without_their_records_get_a_warning_whose_advice_works(copy):
    change = ["teachers", "--dry-run", "--config", "training={dropout: 0.2}"]
    shutil.rmtree(copy / ".snakemake")
    unnoticed = run(copy, *change)
    assert rules_run(unnoticed) == set()
    assert "\n  results/smoke/models/seed1/forward\n" in unnoticed.stderr
    assert "the targets record_settings teachers\n" in unnoticed.stderr
    assert rules_run(run(copy, "record_settings", "report")) <= {"record_settings"}
    again = run(copy, "--dry-run")
    assert rules_run(again) == set()
    assert "no record" not in again.stderr
    assert "missing provenance" not in again.stdout
    assert "train_teacher" in rules_run(run(copy, *change))


def test_a_new_gamma_at_the_same_beam_reruns_no_search_and_no_teacher(copy):
    results = copy / "results" / "smoke"
    kept = [*results.glob("work/nbest/*/*/[fb]*"), *results.glob("models/*/[fr]*/model.pt")]
    kept += [results / "models" / "seed1" / "kd_beam" / "model.pt"]
    before, beam = [path.stat().st_mtime_ns for path in kept], read_json(results / "tuned.json")["beam"]
    old_corpus = (results / "pseudo" / "seed1" / "bsr.txt").read_text()
    change_config(
        copy, lambda config: config.update(rerank={"gamma": 7, "beam": beam}, systems=["bsr", "kd", "q"])
    )
    rerun = rules_run(run(copy))
    assert {"reverse_scores", "gather", "distil", "fine_tune", "scores", "build_report"} <= rerun
    assert not rerun & {"search", "trajectories", "train_teacher", "subwords", "scatter"}
    assert [path.stat().st_mtime_ns for path in kept] == before
    assert (results / "pseudo" / "seed1" / "bsr.txt").read_text() != old_corpus
    assert "γ = 7" in (results / "tables" / "main.md").read_text()


def test_two_files_changing_places_are_a_new_corpus(study):
    swapped = f"corpus={json.dumps({'more_tests': {'odd': ODD_NAMES[::-1]}})}"
    assert "held_out" in rules_run(run(study, "--dry-run", "--config", swapped))


def test_two_switches_changing_places_are_a_new_corpus(study):
    swapped = "cleaning={remove_held_out: false, drop_duplicates: true}"
    assert "filter_text" in rules_run(run(study, "--dry-run", "--config", swapped))


def dates_of(results, *patterns):
    return {path: path.stat().st_mtime_ns for pattern in patterns for path in results.glob(pattern)}


def test_a_new_seed_and_a_new_test_set_run_only_their_own_jobs(copy):
    results = copy / "results" / "smoke"
    tuned = read_json(results / "tuned.json")
    before = dates_of(
        results, "models/*/*/model.pt", "pseudo/*/*", "work/nbest/*/*/*", "work/trajectories/*/*.steps"
    )
    write_lines(copy / "new.de", ["Ein Satz, den niemand sah."])
    write_lines(copy / "new.en", ["A sentence that nobody saw."])

    def change(config):
        # One pair to choose from, so that the second seed cannot change the choice.
        config.update(seeds=[1, 2], systems=["kd"], rerank={"gamma": tuned["gamma"], "beam": tuned["beam"]})
        config["corpus"]["more_tests"]["new"] = ["new.de", "new.en"]

    change_config(copy, change)
    assert {"train_teacher", "tune_reranking", "distil", "check_overlap"} <= rules_run(run(copy))
    assert read_json(results / "tuned.json")["valid_bleu"] != tuned["valid_bleu"]
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert (results / "translations" / "seed2" / "new" / "kd.txt").exists()
    first_seeds = [f"results/smoke/work/grids/seed1/{name}" for name in ("il", "q")]
    points = [path.relative_to(copy) for folder in first_seeds for path in (copy / folder).iterdir()]
    assert rules_run(run(copy, *points, "--dry-run")) == set()


def test_a_late_test_set_that_was_trained_on_is_refused_or_noted(copy):
    results = copy / "results" / "smoke"
    write_lines(copy / "leak.de", ["Ein neuer Satz.", "Noch einer.", ""])
    write_lines(copy / "leak.en", ["A new sentence.", next(read_lines(results / "corpus" / "train.en")), ""])
    change_config(copy, lambda config: config["corpus"]["more_tests"].update(leak=["leak.de", "leak.en"]))
    assert_refused(
        run(copy, "data"), "1 of the 3 pairs of the test set leak", "line 2", "corpus.allow_overlap"
    )
    done = run(copy, "--config", "corpus={allow_overlap: [leak]}", "systems=[greedy]")
    assert not rules_run(done) & TRAINING
    assert (
        "1 pairs of the set leak have a side in the training" in (results / "tables" / "bleu.md").read_text()
    )
    (results / "corpus" / "removed_sets.json").unlink()
    assert "filter_text" in rules_run(run(copy, "data"))
    assert read_json(results / "corpus" / "cleaning.json")["dropped"]["in_test"] >= 1


def test_a_forced_rerun_of_a_finished_stage_starts_at_update_0(copy):
    results = copy / "results" / "smoke"
    target = "results/smoke/models/seed1/forward"
    assert rules_run(run(copy, target, "--forcerun", "train_teacher")) == {"train_teacher"}
    log = (results / "logs" / "train.forward.seed1.log").read_text()
    assert "epoch 1," in log
    assert "resuming" not in log
    assert [each["job"] for each in read_attempts(results / "costs")].count("train.forward.seed1") == 2
    assert not [path for path in (results / "state").iterdir() if path.is_dir()]


def test_the_report_is_rebuilt_without_models_corpus_or_torch(results, tmp_path):
    for path in [*results.glob("*.tsv"), *results.glob("*.json")]:
        shutil.copy(path, tmp_path)
    done = command("python", "-X", "importtime", "-m", "amortized_nmt.cli.main", "report", tmp_path)
    assert done.returncode == 0
    assert "matplotlib" in done.stderr
    assert not re.search(r"\| +(torch|fairseq)$", done.stderr, re.MULTILINE)
    for path in [results / "report.html", *results.glob("tables/*"), *results.glob("figures/*")]:
        assert (tmp_path / path.relative_to(results)).read_bytes() == path.read_bytes(), path
    (tmp_path / "tuning.tsv").write_text((results / "tuning.tsv").read_text().replace("0.9", "0.7"))
    assert_refused(command("amortized-nmt", "report", tmp_path), "tuning.tsv is damaged, or from another run")
    assert_refused(command("amortized-nmt", "report", tmp_path / "tables"), "has no intervals.tsv")


@pytest.mark.parametrize("published", sorted(ROOT.glob("results/published/*")), ids=lambda path: path.name)
def test_published_tables_are_rebuilt_from_their_scores(published, tmp_path):
    copy = shutil.copytree(published, tmp_path / "copy", ignore=shutil.ignore_patterns("tables"))
    assert command("amortized-nmt", "report", copy).returncode == 0
    for path in published.glob("tables/*.tsv"):
        assert (copy / "tables" / path.name).read_text() == path.read_text()


def test_publishing_takes_only_the_grids_of_the_last_run(tmp_path):
    study = shutil.copytree(ROOT / "results" / "published" / "multi30k", tmp_path / "results" / "mine")
    (study / "grids" / "rl.tsv").write_text("of earlier settings")
    variables = ["STUDY=mine", "INSTALLED=", f"BIN={Path(sys.executable).parent}"]
    subprocess.run(["make", "--file", ROOT / "Makefile", "publish", *variables], cwd=tmp_path, check=True)
    published = tmp_path / "results" / "published" / "mine"
    assert sorted(path.name for path in published.glob("grids/*")) == ["il.tsv", "q.tsv"]
    assert (published / "report.html").is_file()


def test_new_systems_run_only_their_own_jobs_and_join_the_report(copy):
    results = copy / "results" / "smoke"
    before = dates_of(results, "models/*/*/model.pt", "pseudo/*/*", "translations/*/*/*")
    done = run(copy, "--config", "systems=[greedy,nat_p1,nat_mrt]")
    assert rules_run(done) & TRAINING == {"pretrain_nat", "tune_nat"}
    assert {path: path.stat().st_mtime_ns for path in before} == before

    scores, models = scores_in(results), results / "models" / "seed1"
    curve = {tuple(row.values())[:4]: float(row["mean"]) for row in read_tsv(results / "passes.tsv")}
    for system, model, passes in [("nat_p1", "nat", "1"), ("nat_mrt", "nat_mrt", "3")]:
        output = results / "translations" / "seed1" / "test" / f"{system}.txt"
        sources = (results / "corpus" / "test.de").read_bytes()
        assert (
            command("amortized-nmt", "translate", models / model, "--passes", passes, stdin=sources).stdout
            == output.read_text()
        )
        words = results / "corpus" / "test.en", "-i", output, "-m", "bleu", "chrf", "--chrf-word-order", 2
        theirs = json.loads(command("sacrebleu", *words, "-b", "-w", 6).stdout)
        assert [curve[model, "test", passes, name] for name in ("bleu", "chrf++")] == pytest.approx(
            theirs, abs=1e-6
        )
        assert scores[system, "test", "bleu"] == curve[model, "test", passes, "bleu"]
        assert scores[system, "test", "reward"] < 0 < scores[system, "test", "sentences_per_second"]
    assert (
        read_json(models / "nat_mrt" / "model.json")["training"]["selected"]["valid_bleu"]
        == scores["nat_mrt", "valid", "bleu"]
    )
    page = (results / "report.html").read_text()
    assert all(text in page for text in ("Risks at 3 passes", "Passes needed", "Quality against passes"))

    for change, rerun in {
        "{length_weight: 0.2}": {"pretrain_nat"},
        "{data: beam}": {"pretrain_nat"},
        "{mrt: {alpha: 0.75}}": {"tune_nat"},
        "{curve_passes: [2]}": {"refine_at_passes"},
        "{length_beam: 2}": {"refine", "refine_at_passes", "speed"},
        "{passes: 2}": {"refine", "refine_at_passes", "speed"},
    }.items():
        done = run(copy, "--dry-run", "--config", "systems=[greedy,nat_p1,nat_mrt]", f"nat={change}")
        assert first_rules(done) == rerun, change


def test_a_gamma_edited_by_hand_reaches_the_students(copy):
    tuned = copy / "results" / "smoke" / "tuned.json"
    write_json(tuned, read_json(tuned) | {"gamma": 7})
    assert {"gather", "distil", "fine_tune"} <= rules_run(run(copy, "--dry-run"))


def test_a_study_from_before_there_were_records_is_spared_too(copy):
    results = copy / "results" / "smoke"
    shutil.rmtree(results / "costs")
    for name in ("work/gamma.txt", "corpus/removed_sets.json"):
        (results / name).unlink()
    change_config(copy, lambda config: config["corpus"]["more_tests"].update(again=ODD_NAMES))
    assert rules_run(run(copy, "data")) - {"data"} == {"held_out", "check_overlap"}
    done = run(copy, "kd", "q", "--forcerun", "tune_reranking")
    assert rules_run(done) - {"kd", "q"} == {"tune_reranking"}


def test_a_study_from_before_pruning_is_spared_though_its_lists_are_deleted(copy):
    results, target = copy / "results" / "smoke", "results/smoke/pseudo/seed1/bsr.txt"
    for path in [results / ".may_prune", *results.glob("work/nbest/seed1/train.*/pruned.*")]:
        path.unlink()
    assert rules_run(run(copy, target)) >= {"search", "gather"}  # its lists are whole, as such a study's
    for folder in list(results.glob("work/nbest/seed1/train.*")):
        shutil.rmtree(folder)
    assert rules_run(run(copy, target, "--dry-run")) == set()


def test_deleted_work_is_not_made_again_for_students_that_are_current(copy):
    results = copy / "results" / "smoke"
    for folder in list(results.glob("work/nbest/seed1/train.*")):
        shutil.rmtree(folder)
    assert rules_run(run(copy, "kd", "--forcerun", "tune_reranking")) - {"kd"} == {"tune_reranking"}
    shutil.rmtree(results / "work")
    assert rules_run(run(copy, "results/smoke/pseudo/seed1/bsr.txt", "--dry-run")) == set()


def test_an_editors_file_does_not_make_a_student_of_the_old_gamma_current(copy):
    results = copy / "results" / "smoke"
    write_json(results / "tuned.json", read_json(results / "tuned.json") | {"gamma": 7})
    assert rules_run(run(copy, "results/smoke/pseudo/seed1/source.txt", "--forcerun", "pseudo_source"))
    for point in results.glob("work/grids/seed1/rl/*"):
        (point / ".curves.tsv.swp").touch()
    assert "train_on_reward" in rules_run(run(copy, "rl", "--dry-run"))


def test_results_after_a_failed_job_are_not_taken_for_current(copy):
    change_config(copy, lambda config: config["subwords"].update(size=270))
    assert run(copy, "teachers").returncode == 2
    assert {"subwords", "train_teacher"} <= rules_run(run(copy, "teachers", "--dry-run"))


def test_a_file_that_was_made_anew_outdates_its_readers_though_it_is_deleted(copy):
    change_config(copy, lambda config: config.setdefault("cleaning", {}).update(max_length_ratio=1.1))
    assert "binarize" in rules_run(run(copy, "data"))
    shutil.rmtree(copy / "results" / "smoke" / "work")
    assert "train_teacher" in rules_run(run(copy, "teachers", "--dry-run"))


def test_settings_are_recorded_for_deleted_files_too(copy):
    shutil.rmtree(copy / ".snakemake")
    shutil.rmtree(copy / "results" / "smoke" / "work")
    assert rules_run(run(copy, "record_settings", "teachers")) <= {"record_settings"}
    assert rules_run(run(copy, "teachers", "--dry-run")) == set()
    changed = run(copy, "teachers", "--dry-run", "--config", "cleaning={drop_duplicates: true}")
    assert "train_teacher" in rules_run(changed)


def test_a_file_with_an_old_date_reruns_what_reads_it_if_its_content_is_new(copy):
    references, target = copy / ODD_NAMES[1], "results/smoke/corpus/odd.en"
    (copy / "results" / "smoke" / ".users_files.json").unlink()  # as in a study of an earlier release
    assert rules_run(run(copy, target)) == set()
    os.utime(references, (1e9, 1e9))
    assert rules_run(run(copy, target, "--dry-run")) == set()
    references.write_bytes(references.read_bytes().replace(b"woman", b"horse"))
    os.utime(references, (1e9, 1e9))
    assert rules_run(run(copy, target)) == {"held_out"}
    assert "The horse." in read_lines(copy / target)
    assert rules_run(run(copy, target, "--dry-run")) == set()


def test_a_job_that_outlives_a_killed_snakemake_hands_over_its_result(copy):
    results, target = copy / "results" / "smoke", "results/smoke/models/seed1/forward"
    words = [
        Path(sys.executable).with_name("amortized-nmt"),
        "run",
        copy,
        target,
        "--forcerun",
        "train_teacher",
    ]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as controller:
        assert any("epoch 1," in line for line in controller.stderr)
        controller.kill()
        assert "update 150" in controller.stderr.read()  # the job has the pipe open until it ends
    run(copy, "--unlock")
    other = run(copy, "results/smoke/pseudo/seed1/source.txt", "--forcerun", "pseudo_source")
    assert rules_run(other) == {"pseudo_source"}
    assert rules_run(run(copy, target)) == {"train_teacher"}
    assert "an earlier attempt had finished" in (results / "logs" / "train.forward.seed1.log").read_text()
    assert not list(results.glob("state/*/*/finished"))


def test_a_grid_that_returns_beside_new_tuning_gets_its_best_point_back(copy):
    results = copy / "results" / "smoke"
    weights, choice = results / "models" / "seed1" / "il" / "model.pt", read_json(results / "tuned.json")
    best = weights.read_bytes()
    other = 0.5 - read_json(weights.with_name("model.json"))["training"]["method"]["p"]
    assert rules_run(run(copy, "il", "--config", f"il={{p: {other}}}")) - {"il"} == {"choose_point"}
    assert weights.read_bytes() != best
    change_config(copy, lambda config: config["rerank"].update(gamma=choice["gamma"]))
    assert rules_run(run(copy, "il")) - {"il"} == {"tune_reranking", "choose_point"}
    assert weights.read_bytes() == best


def test_no_summary_contradicts_its_models_or_its_searches(copy):
    results, summary = copy / "results" / "smoke", "results/smoke/summary.json"
    only = ["--allowed-rules", "summary", "tune_reranking", "compare_points", "--forcerun", "summary"]
    description = read_json(described := results / "models" / "seed1" / "il" / "model.json")
    description["training"]["selected"]["valid_bleu"] += 1
    write_json(described, description)
    assert_refused(run(copy, summary, *only), "il of seed 1 is not the point that its grid chose")
    tuned = read_json(results / "tuned.json")
    change_config(copy, lambda config: config["rerank"].update(beam=tuned["beam"]))
    assert "tune_reranking" in rules_run(run(copy, "tune"))
    write_json(results / "tuned.json", tuned | {"beam": 50})
    assert_refused(run(copy, summary, *only), f"has a beam of 50, but rerank.beam is {tuned['beam']}")


def test_a_new_grid_is_trained_and_the_next_one_waits_for_its_choice(copy):
    def with_updates(updates, *words):
        return run(copy, *words, "--config", f"kd={{training: {{max_updates: {updates}}}}}")

    assert rules_run(with_updates([150, 21], "kd")) - {"kd"} == {"distil", "compare_points"}
    assert rules_run(with_updates(21, "kd")) - {"kd"} == {"choose_point"}
    assert with_updates(21, "il", "--touch").returncode == 0  # as if il had started from that one
    plan = with_updates([150, 21], "il", "--dry-run").stdout
    reasons = dict(re.findall(r"rule choose_point:.*?output: \S*/(\w+)\n.*?reason: (.*?)\n", plan, re.DOTALL))
    assert reasons.keys() == {"kd", "il"}
    assert reasons["il"].endswith("grids/il.tsv")
