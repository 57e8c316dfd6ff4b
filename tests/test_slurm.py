"""A small study on a real SLURM, with things going wrong. `make test-slurm` starts the cluster."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path

import pytest
import torch

from amortized_nmt.stored.costs import read_attempts
from runs import same_weights
from tiny import ROOT, assert_refused, command
from workflows import change_config, rules_run, run, scores_in

pytestmark = pytest.mark.skipif("LOCAL_CLUSTER" not in os.environ, reason="needs slurm/local-cluster")

TARGETS = ["pseudo_corpus", "report"]
OPTIONS = [
    "--profile",
    "slurm",
    "--slurm-init-seconds-before-status-checks",
    "1",
    "--seconds-between-status-checks",
    "1",
]
SETTINGS = {
    "systems": ["bsr"],
    "rerank": {"gamma": [0.1, 0.9], "beam": 6},
    "pseudo_corpus": {"shards": 3},
    # The GPUs are pretend ones: jobs hold them, and compute on the processor.
    "resources": {"device": "cpu", "chunk_sentences": 5, "training_minutes": 150, "training_memory_mb": 2000},
    "slurm": {"partition": "gpu", "cpu_partition": "cpu", "gpu_type": "pretend", "request_gpus": True},
}

# What the controller and its jobs find on the PATH. FOLDER holds their notes, and REAL is SLURM's program.
WHILE_SLURM_IS_DOWN = """
    if [ -e FOLDER/down ]; then
        echo "$*" >> FOLDER/unanswered
        exit 1
    fi
    exec REAL "$@"
"""
FAULTY_PROGRAMS = {
    **dict.fromkeys(["squeue", "scontrol", "sacct"], WHILE_SLURM_IS_DOWN),
    # The first job is refused twice, as if the user's share of the queue were full.
    "sbatch": """
        case "$*" in *rule_synthesize*)
            echo >> FOLDER/submissions
            if [ "$(wc -l < FOLDER/submissions)" -le 2 ]; then
                echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
                exit 1
            fi
        esac
        exec REAL "$@"
    """,
    # The first shard's job stays in the queue after its work is done.
    "srun": """
        REAL "$@" || exit
        case "$(squeue --noheader --format=%k --job="$SLURM_JOB_ID")" in rule_search*1of3*)
            [ -e FOLDER/lingering ] || { touch FOLDER/lingering; sleep 3600; }
        esac
    """,
}


# The first job's first two attempts hang. Its third is gone from the queue once it has ended.
PROGRAMS_THAT_LOSE_JOBS = {
    "srun": """
        echo "$SLURM_JOB_ID" >> FOLDER/started
        [ "$(wc -l < FOLDER/started)" -gt 2 ] || sleep 3600
        exec REAL "$@"
    """,
    "squeue": """
        queue=$(REAL "$@") || exit
        echo "$queue" | sed "/^$(sed -n 3p FOLDER/started)|COMPLETED/d"
    """,
    # A real question, about a job that SLURM does not know.
    "scontrol": """
        [ "$*" != "show job $(sed -n 3p FOLDER/started)" ] || exec REAL show job 999999
        exec REAL "$@"
    """,
}


def write_faulty_programs(folder, scripts):
    folder.mkdir()
    for name, script in scripts.items():
        script = script.replace("FOLDER", shlex.quote(str(folder))).replace("REAL", shutil.which(name))
        (folder / name).write_text(f"#!/bin/sh{script}")
        (folder / name).chmod(0o755)
    return folder


def new_study(folder):
    folder.mkdir()
    shutil.copy(ROOT / "studies" / "smoke.yaml", folder / "config.yaml")
    change_config(folder, lambda config: config.update(SETTINGS))
    change_config(
        folder, lambda config: config["training"].update(precision="fp32", max_updates=300, patience=99)
    )
    return folder


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def jobs_of(pattern):
    """(id, state, time limit, memory, partition) of the jobs whose rule and wildcards match, oldest first."""
    lines = slurm(
        "squeue", "--states=all", "--noheader", "--sort=i", "--format=%k %i %T %l %m %P"
    ).splitlines()
    return [line.split()[1:] for line in lines if re.search(pattern, line.split()[0])]


class WatchedRun:
    def __init__(self, folder, targets, scripts):
        self.folder, self.results, self.targets = folder, folder / "results" / "smoke", targets
        self.output = folder / "controller.txt"
        self.programs = write_faulty_programs(folder.with_name("programs"), scripts)

    def start(self):
        words = [Path(sys.executable).with_name("snakemake"), *self.targets, "--directory", self.folder]
        words += OPTIONS
        variables = os.environ | {"PATH": f"{self.programs}:{os.environ['PATH']}"}
        with self.output.open("a") as output:
            return subprocess.Popen(words, cwd=ROOT, env=variables, stdout=output, stderr=output)

    def wait_for(self, found, needs_controller=True, seconds=600):
        deadline = time.monotonic() + seconds
        while True:
            ended = needs_controller and self.controller.poll() is not None
            if result := found():
                return result
            if ended or time.monotonic() > deadline:
                self.fail("the controller ended" if ended else f"nothing came of {seconds} s")
            time.sleep(0.05)

    def fail(self, reason):
        """With the state of the cluster, which is gone once the tests end."""
        queue = slurm("squeue", "--states=all", "--sort=i", "--format=%i %T %M %r %k").splitlines()
        logs = sorted(self.folder.glob(".snakemake/slurm_logs/**/*.log"), key=lambda log: int(log.stem))
        ends = [f"{file.name}: {file.read_text()[-800:]}" for file in (*logs[-2:], self.output)]
        nodes = slurm("sinfo", "--format=%N %T %E")
        pytest.fail("\n".join([reason, *queue[-12:], nodes, *ends]), pytrace=False)


class Mishaps(WatchedRun):
    """Runs the study, and notes how far each job had come when it was hit."""

    def __init__(self, folder):
        super().__init__(folder, TARGETS, FAULTY_PROGRAMS)
        (self.programs / "down").touch()
        self.controller = self.start()
        try:
            self.end_the_outage()
            self.saved_update = self.time_out_training()
            self.saved_lines = self.hit_the_shards()
            self.wait_for(lambda: self.controller.poll() == 0, seconds=900)
        finally:
            self.controller.kill()

    def log(self, name):
        path = self.results / "logs" / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def wait_until_stopped(self, *jobs):
        """If a job ends before its node has confirmed the stop, SLURM shows it as STOPPED for ever."""
        self.wait_for(lambda: {job[0] for job in jobs_of("") if job[1] == "STOPPED"} >= set(jobs))

    def end_the_outage(self):
        """Once the controller has asked in vain about its first job."""
        questions = self.programs / "unanswered"
        self.wait_for(lambda: questions.exists() and "--name amortized-nmt" in questions.read_text())
        time.sleep(5)  # the executor tries five times in a row
        (self.programs / "down").unlink()

    def time_out_training(self):
        self.wait_for(lambda: "epoch 1," in self.log("train.forward.seed1"))
        job = jobs_of("train_teacher.*forward")[0][0]
        slurm("scancel", "--signal=URG", job)
        self.wait_for(lambda: "on a signal" in self.log("train.forward.seed1"))
        # SLURM looks at time limits twice a minute. Until then the job is held still, or it would finish.
        slurm("scancel", "--signal=STOP", job)
        self.wait_until_stopped(job)
        slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
        (checkpoint,) = self.results.glob("state/train.forward.1/*/last.pt")
        return torch.load(checkpoint)["optimizer_history"][-1]["num_updates"]

    def chunks(self, shard):
        return [
            int(path.stem) for path in self.results.glob(f"state/search.forward.*.{shard}of3.*/*/*.chunk")
        ]

    def hit_the_shards(self):
        """The first is cancelled. When the controller dies, its retry is ending and the others are under way.

        Of those, one hangs on and one finishes.
        """
        held = {}

        def hold_those_that_have_begun():
            for shard in {1, 2, 3} - held.keys():
                if self.chunks(shard):
                    held[shard] = jobs_of(f"rule_search.*train.{shard}of3")[0][0]
                    slurm("scancel", "--signal=STOP", held[shard])
            return len(held) == 3

        self.wait_for(hold_those_that_have_begun)
        self.wait_until_stopped(*held.values())
        saved = {shard: max(self.chunks(shard)) for shard in held}
        slurm("scancel", "--signal=KILL", held[1])
        self.wait_for((self.programs / "lingering").exists)
        self.controller.kill()
        slurm("scancel", "--signal=CONT", held[3])
        self.wait_for(lambda: jobs_of("rule_search.*train.3of3")[0][1] == "COMPLETED", needs_controller=False)
        assert run(self.folder, "--unlock").returncode == 0
        self.controller = self.start()
        # From here on, jobs must go by their controller's settings.
        self.wait_for(lambda: len(jobs_of("rule_search.*train.2of3")) == 2)
        if not list(self.results.glob("work/nbest/seed1/train.1of3/forward.*")):
            self.fail("the first shard's list is gone, and the new controller counts on it")
        self.config = (self.folder / "config.yaml").read_text()
        (self.folder / "config.yaml").write_text("study: [half edited")
        return saved


@pytest.fixture(scope="module")
def mishaps(tmp_path_factory):
    found = Mishaps(new_study(tmp_path_factory.mktemp("slurm") / "a $study"))
    (found.folder / "config.yaml").write_text(found.config)
    return found


def test_the_pseudo_corpus_models_and_scores_are_a_local_runs(mishaps, tmp_path):
    assert rules_run(run(new_study(tmp_path / "local"), *TARGETS))
    local, cluster = tmp_path / "local" / "results" / "smoke", mishaps.results
    for name in ("pseudo/seed1/bsr.txt", "pseudo/seed1/source.txt", "tuning.tsv"):
        assert (cluster / name).read_text() == (local / name).read_text()
    assert same_weights(cluster / "models/seed1/forward", local / "models/seed1/forward")
    ours, theirs = (
        {key: value for key, value in scores_in(each).items() if key[2] != "sentences_per_second"}
        for each in (cluster, local)
    )
    assert ours == theirs


def test_concurrent_shards_saw_different_devices(mishaps):
    shards = [each for each in read_attempts(mishaps.results / "costs") if "of3" in each["job"]]
    assert all(len(each["gpus"]) == 1 for each in shards)
    first_attempts = shards[:3]  # which were held still together
    assert len({each["job"] for each in first_attempts}) == 3
    for one, other in combinations(first_attempts, 2):
        assert (one["host"], one["gpus"]) != (other["host"], other["gpus"])


def test_training_that_timed_out_resumed_with_more_time_and_memory(mishaps):
    first, second = jobs_of("train_teacher.*forward")
    assert (first[1], first[3:]) == ("TIMEOUT", ["2000M", "gpu"])
    assert jobs_of("train_teacher.*reverse")[0][2] == "2:30:00"
    assert second[1:] == ["COMPLETED", "4:00:00", "3000M", "gpu"]  # the partition's limit, not 5 hours
    resumed = re.search(r"resuming at update (\d+)", mishaps.log("train.forward.seed1"))
    assert 0 < mishaps.saved_update <= int(resumed[1]) < 300


def test_no_shard_repeated_more_than_a_chunk(mishaps):
    for shard in (1, 2):
        log = mishaps.log(f"search.forward.b6.train.{shard}of3.seed1")
        assert int(re.search(r"resuming after line (\d+)", log)[1]) >= mishaps.saved_lines[shard]
    assert [job[1] for job in jobs_of("rule_search.*train.1of3")] == ["CANCELLED", "CANCELLED"]
    assert [job[1] for job in jobs_of("rule_search.*train.2of3")] == ["CANCELLED", "COMPLETED"]
    assert [job[1] for job in jobs_of("rule_search.*train.3of3")] == ["COMPLETED"]


def test_the_controller_kept_its_job_while_slurm_did_not_answer(mishaps):
    assert "The jobs will be looked for again" in mishaps.output.read_text()
    assert [job[1] for job in jobs_of("rule_synthesize")] == ["COMPLETED"]


def test_a_full_queue_cost_no_attempt(mishaps):
    assert mishaps.output.read_text().count("the rest wait here for room") == 1
    assert (mishaps.programs / "submissions").read_text().count("\n") == 3
    assert jobs_of("rule_synthesize")[0][3] == jobs_of("rule_filter_text")[0][3]  # a retry has more memory


def test_a_new_setting_reruns_the_jobs_that_no_controller_saw_end(mishaps):
    assert "no record" not in run(mishaps.folder, *TARGETS, "--dry-run").stderr
    done = run(mishaps.folder, "pseudo_corpus", "--dry-run", "--config", "pseudo_corpus={precision: bf16}")
    assert set(re.findall(r"part=train\.(\d)of3, decoder=forward", done.stdout)) == {"1", "2", "3"}


def test_small_steps_stayed_on_the_login_node_and_nothing_is_left_to_do(mishaps):
    assert jobs_of("rule_filter_text")[0][4] == "cpu"
    assert not jobs_of("rule_(held_out|select|summary|build_report)")
    assert rules_run(run(mishaps.folder, *TARGETS, "--profile", "slurm")) == set()
    assert not list(mishaps.results.glob("state/*/*/finished"))


def test_a_wrong_partition_is_named_before_any_job(tmp_path):
    done = command(
        "amortized-nmt", "run", new_study(tmp_path / "study"), *OPTIONS, "--config", "slurm={partition: gpus}"
    )
    assert_refused(done, "slurm.partition: this cluster has no partition gpus; it has cpu, gpu")
    assert "has been submitted" not in done.stderr


def test_a_path_that_snakemake_would_misquote_is_refused(tmp_path):
    assert_refused(command("amortized-nmt", "run", new_study(tmp_path / "it's"), *OPTIONS), "an apostrophe")


def test_a_controller_that_is_itself_a_job(tmp_path):
    folder = new_study(tmp_path / "study")
    words = [str(Path(sys.executable).with_name("amortized-nmt")), "run", str(folder), "data", *OPTIONS]
    slurm("sbatch", "--wait", "--mem=2G", f"--output={tmp_path / 'log'}", "--wrap", shlex.join(words))
    assert "has been submitted" in (tmp_path / "log").read_text()
    assert rules_run(run(folder, "data")) == set()


def test_a_job_whose_gpu_is_not_real_fails(mishaps, tmp_path):
    copy = shutil.copytree(mishaps.folder, tmp_path / "copy")
    target = "results/smoke/work/nbest/seed1/test/forward.b2.nbest"
    done = command(
        "amortized-nmt", "run", copy, target, *OPTIONS, "--retries", 0, "--config", "resources={device: auto}"
    )
    assert_refused(done, "was promised 1 GPU")


def test_a_job_that_is_pre_empted_loses_its_node_or_is_forgotten_is_tried_again(tmp_path, monkeypatch):
    teacher = "results/smoke/models/seed1/forward"
    study = WatchedRun(new_study(tmp_path / "study"), [teacher, "--retries", "2"], PROGRAMS_THAT_LOSE_JOBS)
    change_config(study.folder, lambda config: config["training"].update(max_updates=40))
    assert rules_run(run(study.folder, "data"))
    (started := study.programs / "started").touch()

    def attempt(number):
        return study.wait_for(lambda: started.read_text().split()[number - 1 :], seconds=200)[0]

    slurm("scontrol", "create", "PartitionName=urgent", "Nodes=ALL", "PriorityTier=2")
    with monkeypatch.context() as users_shell:
        users_shell.setenv("SQUEUE_PARTITION", "cpu")  # training is in another
        study.controller = study.start()
    try:
        first = attempt(1)
        slurm("sbatch", "--partition=urgent", "--exclusive", "--nodes=2", "--output=/dev/null", "--wrap=true")
        second = attempt(2)
        node = slurm("squeue", "--noheader", "--format=%N", f"--job={second}").strip()
        slurm("scontrol", "update", f"JobId={second}", "Requeue=0")
        slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
        subprocess.run(["scontrol", "update", f"NodeName={node}", "State=RESUME"])  # it may be back already
        third = attempt(3)
        study.wait_for(lambda: study.controller.poll() == 1)
    finally:
        study.controller.kill()
        slurm("scancel", "--partition=urgent")
        slurm("scontrol", "delete", "PartitionName=urgent")
    fates = re.findall(r"SLURM job (\d+) (\w+ [\w-]+).* It counts as failed", study.output.read_text())
    assert dict(fates) == {first: "was pre-empted", second: "lost its", third: "has left"}
    assert [job[1] for job in jobs_of("train_teacher")[-3:]] == ["PREEMPTED", "NODE_FAIL", "COMPLETED"]
    # The last attempt's work is not lost with it.
    assert rules_run(run(study.folder, teacher)) == {"train_teacher"}
    log = (study.results / "logs" / "train.forward.seed1.log").read_text()
    assert "taking its result" in log and "epoch 1," not in log
    assert (study.folder / teacher / "model.pt").exists() and not list(
        study.results.glob("state/*/*/finished")
    )
