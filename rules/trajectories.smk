"""The trajectories of `q` that do not depend on it: for each kind, one for every training source."""


rule trajectories:
    """Decode one shard with the forward teacher, or read its outputs, and store each step's rewards."""
    input:
        sources=lambda wildcards: text("train")[0] if wildcards.part == "train" else sources_of(wildcards),
        teachers=[model(name) for name in REWARD_MODELS],
        tuned=lambda wildcards: gamma_for(TRAJECTORY_SHARD, wildcards) if LM else [],
        given=given_for,
    output:
        TRAJECTORY_SHARD,
    log:
        f"{LOGS}/trajectories.{{kind}}.{{part}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/trajectories.{{kind}}.{{part}}.seed{{seed}}.tsv"
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **search_needs("trajectories", "trajectories.{kind}.{part}.seed{seed}"),
    params:
        kind=lambda wildcards: wildcards.kind.partition(".")[0],
    shell:
        job(
            "trajectories",
            "--kind {params.kind} --sources {input.sources:q} --teachers {input.teachers:q}"
            " --given {input.given:q} --tuned {input.tuned:q} --seed {wildcards.seed} --device {resources.device}"
            " --batch-tokens {resources.batch_tokens} --chunk-sentences {resources.chunk_sentences}"
            " --memory-mb {resources.budget} --state {resources.state} --trajectories {output:q}",
        )


rule gather_trajectories:
    """Join the shards in order, and check the count. References need no search, and so no shards."""
    input:
        shards=lambda wildcards: expand(
            TRAJECTORY_SHARD, **wildcards, part="train" if wildcards.kind == "references" else SHARDS
        ),
        sources=text("train")[0],
    output:
        TRAJECTORIES,
    log:
        f"{LOGS}/gather.{{kind}}.seed{{seed}}.steps.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "trajectories"),
    shell:
        job("gather_trajectories", "--shards {input.shards:q} --sources {input.sources:q} --trajectories {output:q}")
