"""From a raw corpus to distilled models and a report. docs/architecture.md has the map."""

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/corpus.smk"
include: "rules/teachers.smk"


rule teachers:
    input:
        expand(MODEL, seed=SEEDS, model=["forward", "reverse"]),
