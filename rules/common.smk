"""Validate the settings, and name what the stages share."""

import os
import sys
from itertools import product
from pathlib import Path

from amortized_nmt.cli.job import MISTAKES_VARIABLE
from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.settings.loading import load_study, require_corpus_files
from amortized_nmt.settings.schema import Download
from amortized_nmt.systems import REFERENCE, SYSTEMS, system_named

# A --configfile replaces config.yaml. Snakemake would merge the two, and leak the demo into every study.
try:
    STUDY = load_study(
        [Path(os.path.relpath(file)) for file in workflow.overwrite_configfiles or ["config.yaml"]],
        workflow.config_settings.config,
    )
    require_corpus_files(STUDY)
    for language in (STUDY.corpus.source, STUDY.corpus.target):
        bleu_metric(STUDY.bleu_into(language))  # its tokeniser may not be installed
except UserError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)

SEEDS = STUDY.seeds
SOURCE, TARGET = LANGUAGES = [STUDY.corpus.source, STUDY.corpus.target]
TEST_SETS = ["test", *STUDY.corpus.more_tests]
SPLITS = ["valid", *TEST_SETS]
TEACHERS = ["forward", "reverse"]
STUDENTS = [system.model for system in SYSTEMS.values() if system.model != "forward"]

# What must not cause a rerun travels as resources, not as params.
RESOURCES = STUDY.resources
TRAINING_THREADS = RESOURCES.training_threads * RESOURCES.training_devices
TRAINING_RESOURCES = {
    "device": RESOURCES.device,
    "devices": str(RESOURCES.training_devices),
    "checkpoint_minutes": str(RESOURCES.checkpoint_minutes),
    "state": lambda wildcards: f"{STATE}/train." + ".".join(value for _, value in sorted(wildcards.items())),
}
SEARCH_RESOURCES = {
    "device": RESOURCES.device,
    "batch_tokens": str(RESOURCES.search_batch_tokens),
    "chunk_sentences": str(RESOURCES.chunk_sentences),
}

RESULTS = f"results/{STUDY.study}"
WORK = f"{RESULTS}/work"
LOGS = f"{RESULTS}/logs"
BENCHMARKS = f"{RESULTS}/benchmarks"
STATE = f"{RESULTS}/state"
SUBWORDS = f"{RESULTS}/corpus/subwords.model"
MODEL = f"{RESULTS}/models/seed{{seed}}/{{model}}"
MISTAKES = Path(LOGS, "mistakes.txt")

# Filled in when a job starts, so that moving the environment does not count as a change of code.
PYTHON = sys.executable


def job(name, arguments):
    return f"{{PYTHON:q}} -m amortized_nmt.cli.job {name} --log {{log:q}} --threads {{threads}} {arguments}"


def model(name, seed="{seed}"):
    return MODEL.format(seed=seed, model=name)


def text(split, languages=LANGUAGES):
    return [f"{RESULTS}/corpus/{split}.{language}" for language in languages]


def one_of(names):
    return "|".join(names) or "(?!)"  # which nothing matches


wildcard_constraints:
    seed=r"\d+",
    beam=r"\d+",
    split=one_of(SPLITS),


onstart:
    MISTAKES.unlink(missing_ok=True)
    os.environ[MISTAKES_VARIABLE] = str(MISTAKES)


onerror:
    if MISTAKES.exists():
        print(MISTAKES.read_text(encoding="utf-8"), end="", file=sys.stderr)
        sys.exit(UserError.exit_code)
