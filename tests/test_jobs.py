"""A job as a process: its GPUs, its lock, its signals, and the result that it keeps."""

import hashlib
import os
import platform
import re
import select
import shutil
import signal
import string
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from amortized_nmt.cluster.slurm import minutes_in
from amortized_nmt.corpus.subwords import learn_subwords
from amortized_nmt.corpus.text import write_lines
from amortized_nmt.planning.forecast import Forecast, Sample
from amortized_nmt.planning.sample import time_sample
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.settings.loading import load_study
from amortized_nmt.settings.schema import Study
from amortized_nmt.stored.costs import costs_by_stage, read_attempts, recording_cost
from amortized_nmt.stored.locks import try_lock
from amortized_nmt.stored.nbest import read_header
from amortized_nmt.stored.resume import fingerprint, keep_despite_failure, keep_results, run_resumably
from amortized_nmt.training.binarize import binarize
from runs import curves, job_words, same_weights
from tiny import ROOT, assert_refused, command
from workflows import change_config, run

HOLD_GPUS = """
import os, sys
from amortized_nmt.cluster.gpus import own_gpus
with own_gpus(*map(int, sys.argv[1:])):
    print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
    sys.stdin.read()
"""


def holding_gpus(folder, visible, *counts):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": visible, "TMPDIR": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", HOLD_GPUS, *map(str, counts)], env=environment, **pipes)


def test_concurrent_jobs_never_share_a_gpu(tmp_path):
    start = partial(holding_gpus, tmp_path, "2,5,7")
    with start(1) as first, start(1) as second:
        held = [job.stdout.readline().strip() for job in (first, second)]
        assert sorted(held) == ["2", "5"]
        with start(2) as pair:
            first.kill()  # a lock does not outlive its job
            assert set(pair.stdout.readline().strip().split(",")) == {held[0], "7"}
    with start(4) as greedy:
        assert "training_devices is 4" in greedy.stderr.read()


def test_allocations_that_call_their_gpus_alike_do_not_wait_for_each_other(tmp_path, monkeypatch):
    with ExitStack() as jobs:
        for allocation in ("7", "8"):
            monkeypatch.setenv("SLURM_JOB_ID", allocation)
            job = jobs.enter_context(holding_gpus(tmp_path, "0", 1))
            jobs.callback(job.kill)
            assert select.select([job.stdout], [], [], 60)[0] and job.stdout.readline() == "0\n"


def test_jobs_that_may_share_take_the_least_busy_gpus(tmp_path):
    with ExitStack() as jobs:

        def start(*counts):
            job = jobs.enter_context(holding_gpus(tmp_path, "2,5", *counts))
            jobs.callback(job.kill)
            return job

        def gpus_of(job, patience=30):
            return job.stdout.readline().strip() if select.select([job.stdout], [], [], patience)[0] else None

        first = start(1, 2)
        assert gpus_of(first) == "2"
        pair = start(2, 2)
        assert gpus_of(pair) == "5,2"
        assert gpus_of(start(1, 2)) == "5"
        extra = start(1, 2)
        assert gpus_of(extra, 1) is None
        pair.kill()
        assert gpus_of(extra) == "2"
        extra.kill()
        alone = start(1, 1)
        assert gpus_of(alone, 1) is None  # although each GPU is half free
        first.kill()
        assert gpus_of(alone) == "2"
        assert gpus_of(start(1, 4)) == "5"


@pytest.mark.parametrize(("job", "shares"), [("search", True), ("speed", False), ("estimate", False)])
def test_timings_never_share_a_gpu(job, shares, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    words = f"--log={tmp_path}/log", f"--costs={tmp_path}/costs", "--gpus=1", "--jobs-per-gpu=4"
    command("python", "-m", "amortized_nmt.cli.job", job, *words)  # it fails, with its cost recorded
    (attempt,) = read_attempts(tmp_path / "costs")
    assert (attempt["gpus"], attempt.get("shares_gpus", False)) == (["3"], shares)


def test_a_job_records_the_model_of_its_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "point").mkdir()
    with_a_pretend_gpu = (
        "import torch; from amortized_nmt.cli.job import main;"
        "torch.cuda.is_available, torch.cuda.get_device_name = lambda: True, lambda: 'pretend'; main()"
    )
    words = [f"--{name}={tmp_path / name}" for name in ("log", "costs", "point", "model")]
    command("python", "-c", with_a_pretend_gpu, "choose", "--gpus=1", *words)
    (attempt,) = read_attempts(tmp_path / "costs")
    assert attempt["finished"] and attempt["gpu_name"] == "pretend"


def search_words(forward, corpus, folder):
    files = f"--sources={corpus.texts['test'][0]}", f"--state={folder}/state", f"--nbest={folder}/lists"
    return [
        "-m",
        "amortized_nmt.cli.job",
        "search",
        f"--log={folder}/log",
        "--beam=2",
        *files,
        "--models",
        str(forward.folder),
    ]


def test_a_job_that_was_promised_a_gpu_and_finds_none_fails(forward, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("AMORTIZED_NMT_SCHEDULED", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = command("python", *search_words(forward, corpus, tmp_path), "--gpus=1", "--device=auto")
    assert_refused(done, "was promised 1 GPU")
    assert not (tmp_path / "lists").exists()


def test_a_twin_waits_for_the_lock(forward, corpus, tmp_path):
    lock, words = try_lock(tmp_path / "state.lock"), search_words(forward, corpus, tmp_path)
    with subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE, text=True) as twin:
        with lock:
            assert "waiting for another job" in twin.stderr.readline()
            assert not (tmp_path / "state").exists()
        twin.communicate()
    assert read_header(tmp_path / "lists").sentences == 40


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_result_is_kept_only_until_snakemake_has_confirmed_it(tmp_path, monkeypatch, is_folder):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    output, state, runs = tmp_path / "output", tmp_path / "state", []
    file = output / "file" if is_folder else output

    def work(folder):
        runs.append(list(folder.iterdir()))
        (folder / "checkpoint").touch()
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"run {len(runs)}")

    def attempt(key, unconfirmed):
        keep_results(state, lambda outputs: outputs * unconfirmed)
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)  # as Snakemake does
        run_resumably(state / "job", key, output, work)
        return file.read_text()

    assert [attempt("a", False), attempt("a", True), attempt("a", True)] == ["run 1"] * 3
    assert not list(state.rglob("checkpoint"))
    assert [attempt("a", False), attempt("b", True)] == ["run 2", "run 3"]
    keep_despite_failure(state, [str(output)])
    assert [attempt("b", False), attempt("b", False)] == ["run 3", "run 4"]
    keep_despite_failure(state, ["another job's"])
    assert attempt("b", False) == "run 5"
    assert runs == [[]] * 5


@pytest.mark.parametrize("step", ["read_bytes", "touch"])
def test_a_failure_is_noted_while_another_job_deletes_its_stale_result(tmp_path, monkeypatch, step):
    monkeypatch.setenv("AMORTIZED_NMT_KEEP_RESULTS", "1")
    state, outputs = tmp_path / "state", [tmp_path / name for name in ("failed", "stale")]
    for output in outputs:
        run_resumably(state / output.name, "key", output, lambda _, output=output: output.touch())
    original = getattr(type(state), step)

    def too_late(path):
        if path.is_relative_to(state / "stale"):
            shutil.rmtree(state / "stale")
        return original(path)

    monkeypatch.setattr(type(state), step, too_late)
    keep_despite_failure(state, list(map(str, outputs)))
    keep_results(state, lambda _: [])
    assert [each.name for each in state.iterdir() if each.is_dir()] == ["failed"]


@pytest.mark.parametrize("devices", [1, 2])
def test_training_saves_on_a_warning_and_stops_on_a_request_to_end(school, tmp_path, devices):
    training = {"max_updates": 60}
    arguments = school.arguments("il", tmp_path / "model", devices, p=0, training=training) | {
        "checkpoint_minutes": 9
    }
    with subprocess.Popen(job_words(arguments), stderr=subprocess.PIPE, text=True) as job:
        assert any("epoch 1," in line for line in job.stderr)
        job.send_signal(signal.SIGUSR1)
        assert any("on a signal" in line for line in job.stderr)
        assert any("epoch" in line for line in job.stderr)  # it goes on
        job.terminate()
        stopped = job.stderr.read().partition("told to stop after update ")[2].partition(".")[0]
    assert job.returncode == 1
    again = subprocess.run(job_words(arguments | {"devices": 1}), capture_output=True, text=True)
    assert f"resuming at update {stopped}\n" in again.stderr
    if devices == 1:
        whole = school.train("il", tmp_path / "whole", p=0, training=training)
        assert curves(arguments["model"]) == curves(whole)
        assert same_weights(arguments["model"], whole)


def test_costs_count_failed_attempts_and_every_device(tmp_path, monkeypatch):
    clock = iter([0, 0, 1800, 2000, 2000, 5600])
    monkeypatch.setattr("amortized_nmt.stored.costs.time", type("Clock", (), {"time": lambda: next(clock)}))
    with pytest.raises(KeyboardInterrupt), recording_cost(tmp_path, "job", "kd", 4, ["0", "1"]):
        raise KeyboardInterrupt
    with recording_cost(tmp_path, "job", "kd", 1, ["3"]):
        pass
    (stage,) = costs_by_stage(tmp_path)
    wanted = {"attempts": 2, "unfinished": 1, "gpu_hours": 2, "core_hours": 3, "longest_minutes": 60}
    assert wanted.items() <= stage.items()


@pytest.mark.parametrize(("shares", "wanted"), [(True, [80, 120, 30]), (False, [100, 140, 30])])
def test_jobs_that_shared_a_gpu_divide_its_time(shares, wanted, tmp_path, monkeypatch):
    clock = iter([0, 0, 100, 60, 60, 130, 200, 200, 230])
    monkeypatch.setattr("amortized_nmt.stored.costs.time", type("Clock", (), {"time": lambda: next(clock)}))
    for gpus in (["0"], ["0", "1"], ["0"]):
        with recording_cost(tmp_path, "job", "kd", 1, gpus, shares):
            pass
    assert [each["gpu_seconds"] for each in read_attempts(tmp_path)] == wanted
    assert costs_by_stage(tmp_path)[0]["gpu_hours"] == sum(wanted) / 3600


def test_a_forecast_worked_out_by_hand():
    changes = {
        "seeds": [1, 2],
        "systems": ["bsr", "kd"],
        "rerank": {"beam": [10, 40]},
        "evaluation": {"speed_sentences": 20},
    }
    study = load_study([ROOT / "studies" / "smoke.yaml"], changes)
    sample = Sample("", 100_000, 20, 25, 1000, 0.01, 1, {"greedy": 0.01, "beam": 0.02, "bsr": 0.4})
    forecast = Forecast(study, sample, valid=100, tests=300)
    training = 150 * 500 * 0.01 + (150 * 500 / 2_500_000) * 100 * 0.02
    assert {stage.name: stage.seconds for stage in forecast.stages()} == pytest.approx(
        {
            "data": 0,
            "teachers": 4 * training,
            "tune": 2 * 100 * (0.1 + 0.4),
            "pseudo_corpus: bsr": 2 * 40_000,
            "kd": 2 * training,
            "evaluate": 2 * 500 * 0.42,
        }
    )
    assert forecast.shards() == 12  # 11.1 hours

    changes |= {"language_model": True, "kd": {"model": {"feed_forward": 4 * study.model.width}}}
    study = load_study([ROOT / "studies" / "smoke.yaml"], changes)
    forecast = Forecast(study, sample, valid=100, tests=300, monolingual=200_000)
    seconds = {stage.name: stage.seconds for stage in forecast.stages()}
    assert seconds["pseudo_corpus: bsr"] == pytest.approx(2 * 120_000)
    assert seconds["language model"] == pytest.approx(2 * (300_425 * 0.1 + training - 375))
    assert seconds["kd"] > 2 * training
    assert forecast.shards() == 23  # 22.2 hours


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_large_blocks_are_mapped_by_themselves_only_while_a_model_loads():
    child = """
import ctypes
from amortized_nmt.process import leaving_no_gaps, prepare_process
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
prepare_process(None)
with leaving_no_gaps():
    print(libc.malloc(2**23) < libc.sbrk(ctypes.c_long(0)))
print(libc.malloc(2**23) < libc.sbrk(ctypes.c_long(0)))
"""
    assert subprocess.check_output([sys.executable, "-c", child], text=True).split() == ["False", "True"]


def test_a_jobs_peak_memory_is_not_that_of_the_program_that_started_it():
    child = "from amortized_nmt.process import peak_memory; print(peak_memory())"
    parent = (
        f"import os, sys; held = b'x' * 2**28; os.execv(sys.executable, [sys.executable, '-c', {child!r}])"
    )
    assert 0 < int(command("python", "-c", parent).stdout) < 2**27


def test_a_folder_within_a_model_is_no_part_of_its_fingerprint(tmp_path):
    (tmp_path / "model.pt").write_text("weights")
    before = fingerprint(None, [tmp_path])
    (tmp_path / ".ipynb_checkpoints").mkdir()
    assert fingerprint(None, [tmp_path]) == before


def forecast_seconds(**changes):
    study = load_study([ROOT / "studies" / "smoke.yaml"], changes)
    sample = Sample("", 100_000, 20, 25, 1000, 0.01, 1, {"greedy": 0.01, "beam": 0.03, "bsr": 0.4})
    return {stage.name: stage.seconds for stage in Forecast(study, sample, valid=100, tests=300).stages()}


def test_a_sample_is_timed_with_a_dictionary_for_each_language(tmp_path, monkeypatch):
    texts, vocabulary = [tmp_path / "de", tmp_path / "en"], tmp_path / "vocabulary.json"
    write_lines(texts[0], [" ".join(string.ascii_letters[start:][:5]) for start in range(48)])
    write_lines(texts[1], ["ab ab ab ab ab"] * 48)
    subwords = {"algorithm": "subword_nmt", "joint_dictionary": False}
    changes = {"subwords": subwords, "model": {"tied_embeddings": "output"}}
    study = load_study([ROOT / "studies" / "smoke.yaml"], changes)
    learn_subwords(texts, study.subwords, vocabulary, ("de", "en"))
    binarize(texts, ["de", "en"], vocabulary, 60, tmp_path / "binary")
    monkeypatch.setattr("amortized_nmt.planning.sample._SECONDS_EACH", 0)
    clock, delays = iter(range(10**6)), [1000]  # each reading takes a second, and the first search far longer

    def search(*arguments):
        for _ in range(delays.pop() if delays else 0):
            next(clock)
        return nbest_lists(*arguments)

    monkeypatch.setattr(
        "amortized_nmt.planning.sample.time", SimpleNamespace(perf_counter=lambda: next(clock))
    )
    monkeypatch.setattr("amortized_nmt.planning.sample.nbest_lists", search)
    sample = time_sample(study, tmp_path / "binary", texts, texts, vocabulary, "cpu")
    assert (sample.pairs, sample.source_length, set(sample.search_seconds.values())) == (48, 6, {1 / 4})


def test_a_forecast_counts_the_reverse_teachers_own_size_and_updates():
    own = {"model": {"encoder_layers": 2, "decoder_layers": 2}, "training": {"max_updates": 300}}
    ratio = forecast_seconds(reverse=own)["teachers"] / forecast_seconds()["teachers"]
    assert ratio == pytest.approx((1 + 2 * 2) / 2, rel=1e-3)  # but for validation


def test_a_forecast_counts_what_the_variants_of_q_need():
    plain = forecast_seconds(systems=["q"])
    variants = forecast_seconds(systems=["q_bsr", "q_ensemble"])
    assert variants.keys() - plain.keys() == {"q_bsr", "q_ensemble", "pseudo_corpus: bsr"}
    assert variants["q_bsr"] == plain["q"]
    assert "q" not in variants
    assert variants["trajectories"] > plain["trajectories"] + plain["teachers"] / 2
    assert forecast_seconds(systems=["q_bsr"], q={"trace_decay": [0, 0.5]})["q"] == 2 * plain["q"]


def test_a_forecast_counts_qs_wide_search_unless_bsr_makes_it():
    alone, beside_kd = (forecast_seconds(systems=systems)["trajectories"] for systems in (["q"], ["q", "kd"]))
    assert alone - beside_kd == pytest.approx(100_000 * 0.03 * 6 / 3)


@pytest.mark.parametrize(
    ("limit", "minutes"), [("30:00", 30), ("4:00:00", 240), ("2-01:05:00", 2945), ("infinite", float("inf"))]
)
def test_slurms_time_limits(limit, minutes):
    assert minutes_in(limit) == minutes


@pytest.mark.parametrize(
    "preset", [ROOT / "config.yaml", *sorted(ROOT.glob("studies/*.yaml"))], ids=lambda path: path.stem
)
def test_a_job_on_the_cluster_gets_its_controllers_settings_whole(preset):
    study = load_study([preset])
    assert Study.model_validate_json(study.model_dump_json()) == study


@pytest.mark.parametrize(
    ("device", "request_gpus", "wanted"),
    [("auto", None, "1 gpu a100"), ("cuda", False, "0 gpu a100"), ("cpu", None, "0 cpu")],
)
def test_where_training_is_sent(tmp_path, device, request_gpus, wanted):
    site = {"partition": "gpu", "cpu_partition": "cpu", "constraint": "a100", "request_gpus": request_gpus}
    shutil.copy(ROOT / "studies" / "smoke.yaml", tmp_path / "config.yaml")
    change_config(tmp_path, lambda config: config.update(slurm=site, resources={"device": device}))
    line = re.search(r"resources: .*stage=teachers.*", run(tmp_path, "teachers", "--dry-run").stdout)[0]
    assert " ".join(re.findall(r"\b(?:gpu|slurm_partition|constraint)=(\w+)", line)) == wanted


def test_a_missing_sbatch_is_named(tmp_path, monkeypatch):
    shutil.copy(ROOT / "studies" / "smoke.yaml", tmp_path / "config.yaml")
    (tmp_path / "bin").mkdir()
    for name in ("sh", "bash", "which"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert_refused(
        command("amortized-nmt", "run", tmp_path, "--profile", "slurm"), "sbatch is not on the PATH"
    )


def test_the_conda_environment_follows_the_pins():
    checksum = hashlib.sha256((ROOT / "envs" / "requirements.txt").read_bytes()).hexdigest()[:16]
    assert f"# pins: {checksum}\n" in (ROOT / "envs" / "workflow.yaml").read_text()
