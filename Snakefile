"""From a raw corpus to distilled models and a report. docs/architecture.md has the map."""

from snakemake.utils import min_version

min_version("9.27")

include: "rules/common.smk"
include: "rules/records.smk"
include: "rules/paths.smk"
include: "rules/jobs.smk"
include: "rules/checkpoints.smk"
include: "rules/inputs.smk"

include: "rules/preparation.smk"
include: "rules/corpus_files.smk"
include: "rules/replacements.smk"
include: "rules/corpus.smk"
include: "rules/monolingual.smk"
include: "rules/subwords.smk"
include: "rules/teachers.smk"
include: "rules/search.smk"
include: "rules/language_model.smk"
include: "rules/tuning.smk"
include: "rules/pseudo_corpus.smk"
include: "rules/grids.smk"
include: "rules/distillation.smk"
include: "rules/trajectories.smk"
include: "rules/fine_tuning.smk"
include: "rules/direct_reward.smk"
include: "rules/evaluation.smk"
include: "rules/nat.smk"
include: "rules/learned_metrics.smk"
include: "rules/scores.smk"
include: "rules/export.smk"
include: "rules/report.smk"
include: "rules/estimate.smk"

rule report:
    default_target: True
    input: REPORT, SCORES

rule fetch:
    input: [raw_path(file) for file in DOWNLOADS.values()], expand(CHECKPOINT, metric=LEARNED_METRICS)

rule data:
    input: BINARY, OVERLAPS, [text(split) for split in SPLITS], [MONOLINGUAL] * HAS_MONOLINGUAL

rule teachers:
    input: expand(MODEL, seed=SEEDS, model=REWARD_MODELS)

rule tune:
    input: TUNED

rule pseudo_corpus:
    input: expand(PSEUDO_SOURCE, seed=SEEDS), expand(PSEUDO, seed=SEEDS, system=STUDY.pseudo_corpora or ["bsr"])

for student in STUDENTS:
    rule:
        name: student
        input: expand(MODEL, seed=SEEDS, model=student), expand(GRID, model=STUDY.grids_behind([student]))

rule nat:
    input: expand(MODEL, seed=SEEDS, model=NAT_MODELS or NAT.models)

rule evaluate:
    input: SCORES, SUMMARY


rule export:
    input: expand(EXPORT, seed=SEEDS, system=EXPORTED_SYSTEMS or ["kd_int8"])

rule record_settings:
    """Record the present settings for the other targets' results that have none: see records.smk."""
    input: []
