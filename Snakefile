"""From a raw corpus to distilled models and a report. docs/architecture.md has the map."""

from snakemake.utils import min_version

min_version("9.27")

include: "rules/common.smk"
include: "rules/corpus.smk"
include: "rules/teachers.smk"
include: "rules/search.smk"
include: "rules/tuning.smk"
include: "rules/pseudo_corpus.smk"
include: "rules/distillation.smk"
include: "rules/evaluation.smk"
include: "rules/report.smk"

rule report:
    default_target: True
    input: REPORT, SCORES

rule fetch:
    input: [raw_path(file) for file in DOWNLOADS.values()]

rule data:
    input: rules.binarize.output, [text(split) for split in SPLITS]

rule teachers:
    input: expand(MODEL, seed=SEEDS, model=TEACHERS)

rule tune:
    input: TUNED

rule pseudo_corpus:
    input: expand(PSEUDO_SOURCE, seed=SEEDS), expand(PSEUDO, seed=SEEDS, system=PSEUDO_SYSTEMS)

rule kd:
    input: expand(MODEL, seed=SEEDS, model="kd")

rule kd_beam:
    input: expand(MODEL, seed=SEEDS, model="kd_beam")

rule evaluate:
    input: SCORES
