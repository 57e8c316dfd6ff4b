"""The training sources and any monolingual ones, translated by `bsr` and by `beam`. The search of each shard is in search.smk."""


rule scatter:
    """Split the training sources into shards of equal work."""
    input:
        sources=text("train")[0],
        subwords=SUBWORDS,
    output:
        expand(SHARD, part=SHARDS),
    log:
        f"{LOGS}/scatter.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "pseudo_corpus"),
    shell:
        job("scatter", "--sources {input.sources:q} --subwords {input.subwords:q} --shards {output:q}", f" --language {SOURCE}")


use rule scatter as scatter_monolingual with:
    input:
        sources=MONOLINGUAL,
        subwords=SUBWORDS,
    output:
        expand(SHARD, part=MONOLINGUAL_SHARDS),
    log:
        f"{LOGS}/scatter_monolingual.log",


rule gather:
    """Take each sentence's winner from the shards, in order, and check the count."""
    input:
        nbest=lambda wildcards: [shard_lists(wildcards.system, wildcards.seed, part) for part in SHARDS + MONOLINGUAL_SHARDS],
        tuned=lambda wildcards: gamma_for(PSEUDO, wildcards) if wildcards.system == "bsr" else [],
        sources=PSEUDO_SOURCE if HAS_MONOLINGUAL else text("train")[0],
        subwords=SUBWORDS,
    output:
        text=PSEUDO,
        ids=[PSEUDO_IDS] * KEEPS_IDS,
    log:
        f"{LOGS}/gather.{{system}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/gather.{{system}}.seed{{seed}}.tsv"
    wildcard_constraints:
        system="bsr|beam",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "pseudo_corpus"),
    shell:
        job(
            "gather",
            "--nbest {input.nbest:q} --tuned {input.tuned:q} --sources {input.sources:q}"
            " --subwords {input.subwords:q} --text {output.text:q} --ids {output.ids:q}",
            f" --language {TARGET}",
        )


rule pseudo_source:
    """The sources that the pseudo-corpus is aligned with."""
    input:
        text("train")[0],
        [MONOLINGUAL] * HAS_MONOLINGUAL,
    output:
        PSEUDO_SOURCE,
    log:
        f"{LOGS}/pseudo_source.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "pseudo_corpus"),
    shell:
        job("copy", "--sources {input:q} --copy {output:q}")
