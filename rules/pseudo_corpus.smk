"""The training sources, translated by `bsr` and by `beam`. The search of each shard is in search.smk."""

PSEUDO = f"{RESULTS}/pseudo/seed{{seed}}/{{system}}.txt"
PSEUDO_SOURCE = f"{RESULTS}/pseudo/seed{{seed}}/source.txt"
DISTILLED_FROM = {"kd": "bsr", "kd_beam": "beam"}
# What the target `pseudo_corpus` makes: what the study's students need, or `bsr` if it has none.
READS = DISTILLED_FROM | {"il": "bsr"} | {name: STUDY.nat.data_of(name) for name in STUDY.nat.models}
PSEUDO_SYSTEMS = sorted({READS.get(system_named(name).model) for name in STUDY.systems} & {"bsr", "beam"} or {"bsr"})
SHARDS = [f"train.{number + 1}of{STUDY.pseudo_corpus.shards}" for number in range(STUDY.pseudo_corpus.shards)]


rule scatter:
    """Split the training sources into shards of equal work."""
    input:
        sources=text("train")[0],
        subwords=SUBWORDS,
    output:
        expand(SHARD, part=SHARDS),
    log:
        f"{LOGS}/scatter.log",
    shell:
        job("scatter", "--sources {input.sources:q} --subwords {input.subwords:q} --shards {output:q}")


rule gather:
    """Take each sentence's winner from the shards, in order, and check the count."""
    input:
        nbest=lambda wildcards: expand(NBEST, seed=wildcards.seed, part=SHARDS, **search_of(wildcards.system)),
        tuned=tuned_if_reranked,
        sources=text("train")[0],
        subwords=SUBWORDS,
    output:
        PSEUDO,
    log:
        f"{LOGS}/gather.{{system}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/gather.{{system}}.seed{{seed}}.tsv"
    wildcard_constraints:
        system="bsr|beam",
    shell:
        job(
            "gather",
            "--nbest {input.nbest:q} --tuned {input.tuned:q} --sources {input.sources:q}"
            " --subwords {input.subwords:q} --text {output:q}",
        )


rule pseudo_source:
    """The sources that the pseudo-corpus is aligned with."""
    input:
        text("train")[0],
    output:
        PSEUDO_SOURCE,
    log:
        f"{LOGS}/pseudo_source.seed{{seed}}.log",
    shell:
        job("copy", "--sources {input:q} --copy {output:q}")
