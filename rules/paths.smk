"""The study's dimensions, and the paths that its stages share."""

from amortized_nmt.corpus.overlap import sets_to_remove
from amortized_nmt.report import figure_files, table_files
from amortized_nmt.search import ENGINE_VERSION
from amortized_nmt.systems import REFERENCE, SYSTEMS, system_named

RESULTS = f"results/{STUDY.study}"
WORK = f"{RESULTS}/work"
LOGS = f"{RESULTS}/logs"
BENCHMARKS = f"{RESULTS}/benchmarks"
COSTS = f"{RESULTS}/costs"
STATE = f"{RESULTS}/state"
MISTAKES = Path(LOGS, "mistakes.txt")
ESTIMATE = f"{RESULTS}/estimate.md"

SEEDS = STUDY.seeds
SOURCE, TARGET = LANGUAGES = [STUDY.corpus.source, STUDY.corpus.target]
MORE_TESTS = list(STUDY.corpus.more_tests)
SPLITS = ["valid", "test", *MORE_TESTS]
TEACHERS = ["forward", "reverse"]
STUDENTS = [system.model for system in SYSTEMS.values() if system.model != "forward"]


def model(name, seed="{seed}"):
    return MODEL.format(seed=seed, model=name)


def text(split, languages=LANGUAGES):
    return [f"{RESULTS}/corpus/{split}.{language}" for language in languages]


def one_of(names):
    return "|".join(dict.fromkeys(names)) or "(?!)"  # which nothing matches


REMOVED_SETS_RECORD = Path(RESULTS, "corpus", "removed_sets.json")
REMOVED_SETS = sets_to_remove(REMOVED_SETS_RECORD, MORE_TESTS, SOURCE)
OVERLAP = f"{WORK}/overlap/{{split}}.json"
OVERLAPS = [OVERLAP.format(split=split) for split in MORE_TESTS if split not in REMOVED_SETS]
FILTERED_MONOLINGUAL = f"{WORK}/filtered/monolingual.{SOURCE}"
TARGET_MONOLINGUAL = f"{RESULTS}/corpus/monolingual.{TARGET}"
CLEANING_COUNTS = f"{RESULTS}/corpus/cleaning.json"
SUBWORDS = f"{RESULTS}/corpus/subwords.model"
BINARY = f"{WORK}/binary/corpus"

MODEL = f"{RESULTS}/models/seed{{seed}}/{{model}}"
NBEST = f"{WORK}/nbest/seed{{seed}}/{{part}}/{{decoder}}.b{{beam}}.nbest"
TUNED = f"{RESULTS}/tuned.json"
GAMMA_STAMP = f"{WORK}/gamma.txt"  # no rule declares it, since Snakemake would renew its date
TUNING_GRID = f"{RESULTS}/tuning.tsv"

SHARD = f"{WORK}/shards/{{part}}.txt"
SHARDS = [f"train.{number + 1}of{STUDY.pseudo_corpus.shards}" for number in range(STUDY.pseudo_corpus.shards)]
PSEUDO = f"{RESULTS}/pseudo/seed{{seed}}/{{system}}.txt"
PSEUDO_SOURCE = f"{RESULTS}/pseudo/seed{{seed}}/source.txt"
PSEUDO_BINARY = f"{WORK}/binary/seed{{seed}}/{{system}}"
DISTILLED_FROM = {"kd": "bsr", "kd_beam": "beam"}

POINT = f"{WORK}/grids/seed{{seed}}/{{model}}/{{point}}"
GRID = f"{RESULTS}/grids/{{model}}.tsv"
POINTS = {student: STUDY.grid(student) for student in STUDENTS}

# The kind of a wide beam ends in its width, as in teacher_wide_beam.b50.
TRAJECTORIES = f"{WORK}/trajectories/seed{{seed}}/{{kind}}.steps"
TRAJECTORY_SHARD = f"{WORK}/trajectories/seed{{seed}}/{{part}}/{{kind}}.steps"

NAT, NAT_MODELS = STUDY.nat, STUDY.nat_models
BY_PASSES = f"{WORK}/passes/seed{{seed}}/{{split}}/{{model}}.json"
PASSES_SCORES = [f"{RESULTS}/passes.tsv", f"{RESULTS}/controls.tsv"]

TRANSLATION = f"{RESULTS}/translations/seed{{seed}}/{{split}}/{{system}}.txt"
REWARDS = f"{RESULTS}/rewards/seed{{seed}}/{{split}}/{{system}}.tsv"
TOKENS = f"{WORK}/tokens/seed{{seed}}/{{split}}/{{system}}.nbest"
TIMING = f"{WORK}/timings/seed{{seed}}/{{decoder}}.b{{beam}}.json"
SCORES = f"{RESULTS}/scores.tsv"
INTERVALS = f"{RESULTS}/intervals.tsv"
REFERENCES = [text(split)[1] for split in SPLITS]

SUMMARY = f"{RESULTS}/summary.json"
REPORT = f"{RESULTS}/report.html"
MAIN_TABLE = f"{RESULTS}/tables/main.md"
TRAINED = dict.fromkeys([*TEACHERS, *(system_named(name).model for name in STUDY.systems), *NAT_MODELS])


wildcard_constraints:
    seed=r"\d+",
    beam=r"\d+",
    split=one_of(SPLITS),
    kind=r"[a-z_]+(\.b\d+)?",
