"""The study's dimensions, and the paths that its stages share."""

from amortized_nmt.corpus.overlap import sets_to_remove
from amortized_nmt.report import figure_files, table_files
from amortized_nmt.search import ENGINE_VERSION, triton_is_wanted
from amortized_nmt.settings.checks import models_write_lower_case
from amortized_nmt.stored import model_folder
from amortized_nmt.systems import DISTILLED_FROM, EXPORTS, Q_VARIANTS, REFERENCE, SYSTEMS, system_named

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
SPLITS = STUDY.splits
TESTS = SPLITS[1:]
TEACHERS = ["forward", "reverse"]
STUDENTS = [*(system.model for system in SYSTEMS.values() if system.model != "forward"), *Q_VARIANTS]
LM = STUDY.language_model
REWARD_MODELS = [*TEACHERS, "lm"] if LM else TEACHERS
BSR = "bsr_lm" if LM else "bsr"  # the decoder whose lists have every term of the reward
OUTSIDE = STUDY.outside_files
OUTSIDE_PATHS = [os.path.abspath(path) for files in OUTSIDE.values() for path in files.values()]
OWN_SYSTEMS = [name for name in STUDY.systems if name not in OUTSIDE]
EXPORTED_SYSTEMS = [name for name in STUDY.systems if name in EXPORTS]
LEARNED_METRICS = STUDY.evaluation.learned_metrics

GIVEN = STUDY.given_models
VOCABULARY_NAME = model_folder.VOCABULARY if STUDY.subwords.algorithm == "subword_nmt" else model_folder.SUBWORDS
if STUDY.teachers:
    VOCABULARY_NAME = model_folder.vocabulary_file(GIVEN["forward"]).name
LEARNED_IN_LOWER_CASE = STUDY.bleu.lowercase and models_write_lower_case(STUDY)
# Moses splits its own detokenised text otherwise, and BPE may merge a word into a piece that a dictionary lacks.
KEEPS_IDS = VOCABULARY_NAME == model_folder.VOCABULARY


def model(name, seed="{seed}"):
    return MODEL.format(seed=seed, model=name)


def text(split, languages=LANGUAGES):
    return [f"{RESULTS}/corpus/{split}.{language}" for language in languages]


def shards_of(name, count):
    return [f"{name}.{number + 1}of{count}" for number in range(count)]


def one_of(names):
    return "|".join(dict.fromkeys(names)) or "(?!)"  # which nothing matches


REMOVED_SETS_RECORD = Path(RESULTS, "corpus", "removed_sets.json")
REMOVED_SETS = sets_to_remove(REMOVED_SETS_RECORD, MORE_TESTS, SOURCE)
OVERLAP = f"{WORK}/overlap/{{split}}.json"
OVERLAPS = [OVERLAP.format(split=split) for split in MORE_TESTS if split not in REMOVED_SETS]
FILTERED_MONOLINGUAL = f"{WORK}/filtered/monolingual.{SOURCE}"
TARGET_MONOLINGUAL = f"{RESULTS}/corpus/monolingual.{TARGET}"
MONOLINGUAL = f"{RESULTS}/corpus/monolingual.{SOURCE}"
MONOLINGUAL_COUNTS = f"{RESULTS}/corpus/monolingual_cleaning.json"
CLEANING_COUNTS = f"{RESULTS}/corpus/cleaning.json"
SUBWORDS = f"{RESULTS}/corpus/{VOCABULARY_NAME}"
BINARY = f"{WORK}/binary/corpus"
MONOLINGUAL_BINARY = f"{WORK}/binary/monolingual"
LANGUAGE_BINARY = f"{WORK}/binary/language"

MODEL = f"{RESULTS}/models/seed{{seed}}/{{model}}"
UNPOLISHED = f"{MODEL}_unpolished"
POLISHED = TEACHERS if STUDY.polish else []
NBEST = f"{WORK}/nbest/seed{{seed}}/{{part}}/{{decoder}}.b{{beam}}.nbest"
TUNED = f"{RESULTS}/tuned.json"
GAMMA_STAMP = f"{WORK}/gamma.txt"  # no rule declares it, since Snakemake would renew its date
TUNING_GRID = f"{RESULTS}/tuning.tsv"

SHARD = f"{WORK}/shards/{{part}}.txt"
SHARDS = shards_of("train", STUDY.pseudo_corpus.shards)
HAS_MONOLINGUAL = bool(STUDY.corpus.monolingual)
MONOLINGUAL_SHARDS = shards_of("monolingual", HAS_MONOLINGUAL * (STUDY.pseudo_corpus.monolingual_shards or len(SHARDS)))
PSEUDO = f"{RESULTS}/pseudo/seed{{seed}}/{{system}}.txt"
PSEUDO_IDS = f"{PSEUDO}.ids"
PSEUDO_SOURCE = f"{RESULTS}/pseudo/seed{{seed}}/source.txt"
PSEUDO_BINARY = f"{WORK}/binary/seed{{seed}}/{{system}}"

POINT = f"{WORK}/grids/seed{{seed}}/{{model}}/{{point}}"
GRID = f"{RESULTS}/grids/{{model}}.tsv"
POINTS = {student: STUDY.grid(student) for student in STUDENTS}

# The kind of a wide beam ends in its width, as in teacher_wide_beam.b50.
TRAJECTORIES = f"{WORK}/trajectories/seed{{seed}}/{{kind}}.steps"
# A study that searched its training sources before lists were pruned lacks this mark, and goes on as it began.
PRUNING_MARK = Path(RESULTS, ".may_prune")
IS_MARKED = PRUNING_MARK.exists() or Path(WORK, "may_prune").exists()  # where earlier releases left it
MAY_PRUNE = IS_MARKED or not [*Path(RESULTS).glob("pseudo/*/bsr.txt"), *Path(WORK).glob("trajectories/*/*.steps")]
TRAJECTORY_SHARD = f"{WORK}/trajectories/seed{{seed}}/{{part}}/{{kind}}.steps"

NAT, NAT_MODELS = STUDY.nat, STUDY.nat_models
BY_PASSES = f"{WORK}/passes/seed{{seed}}/{{split}}/{{model}}.json"
PASSES_SCORES = [f"{RESULTS}/passes.tsv", f"{RESULTS}/controls.tsv"]

TRANSLATION = f"{RESULTS}/translations/seed{{seed}}/{{split}}/{{system}}.txt"
REWARDS = f"{RESULTS}/rewards/seed{{seed}}/{{split}}/{{system}}.tsv"
TOKENS = f"{WORK}/tokens/seed{{seed}}/{{split}}/{{system}}.nbest"
STATISTICS = f"{WORK}/statistics/seed{{seed}}/{{split}}/{{system}}.json"
CHECKPOINT = f"{WORK}/checkpoints/{{metric}}.json"
LEARNED = f"{RESULTS}/learned/{{metric}}/seed{{seed}}/{{split}}/{{system}}.tsv"
TIMINGS = f"{WORK}/timings.json"
SCORES = f"{RESULTS}/scores.tsv"
INTERVALS = f"{RESULTS}/intervals.tsv"
COMPARISONS = f"{RESULTS}/comparisons.tsv"
SIMILARITY = f"{RESULTS}/similarity.tsv"
LENGTHS = f"{RESULTS}/lengths.tsv"
SENTENCES = f"{RESULTS}/sentences.json"
REFERENCES = [text(split)[1] for split in SPLITS]
TEST_TEXTS = [path for split in TESTS for path in text(split)]

CONVERTED = f"{WORK}/exports/seed{{seed}}/{{system}}"
EXPORT = f"{RESULTS}/exports/seed{{seed}}/{{system}}"

SUMMARY = f"{RESULTS}/summary.json"
REPORT = f"{RESULTS}/report.html"
MAIN_TABLE = f"{RESULTS}/tables/main.md"
TRAINED = dict.fromkeys([*REWARD_MODELS, *STUDY.models, *NAT_MODELS])


wildcard_constraints:
    seed=r"\d+",
    beam=r"\d+",
    split=one_of(SPLITS),
    metric="bleurt|comet",
    kind=r"[a-z_]+(\.b\d+)?",
