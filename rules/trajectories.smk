"""The trajectories of `q` that do not depend on it: for each kind, one for every training source."""

# The kind of a wide beam ends in its width, as in teacher_wide_beam.b50.
TRAJECTORIES = f"{WORK}/trajectories/seed{{seed}}/{{kind}}.steps"
TRAJECTORY_SHARD = f"{WORK}/trajectories/seed{{seed}}/{{part}}/{{kind}}.steps"


wildcard_constraints:
    kind=r"[a-z_]+(\.b\d+)?",


def given_for(wildcards):
    kind, _, width = wildcards.kind.partition(".b")
    shard = {"seed": wildcards.seed, "part": wildcards.part}
    if kind == "teacher_wide_beam":
        # BSR's stored lists serve only if they have this very width.
        reused = int(width) in STUDY.rerank.beam and int(width) == tuned_beam()
        return [NBEST.format(**shard, decoder="bsr" if reused else "forward", beam=width)]
    if kind == "bsr":
        return [NBEST.format(**shard, **search_of("bsr")), TUNED]
    if kind == "ensemble":
        return [model("forward", int(wildcards.seed) + 1)]
    return [text("train")[1]] if kind == "references" else []


rule trajectories:
    """Decode one shard with the forward teacher, or read its outputs, and store each step's rewards."""
    input:
        sources=lambda wildcards: text("train")[0] if wildcards.part == "train" else sources_of(wildcards),
        teachers=[model(name) for name in TEACHERS],
        given=given_for,
    output:
        TRAJECTORY_SHARD,
    log:
        f"{LOGS}/trajectories.{{kind}}.{{part}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/trajectories.{{kind}}.{{part}}.seed{{seed}}.tsv"
    threads: RESOURCES.search_threads
    resources:
        **SEARCH_RESOURCES,
    params:
        kind=lambda wildcards: wildcards.kind.partition(".")[0],
    shell:
        job(
            "trajectories",
            "--kind {params.kind} --sources {input.sources:q} --teachers {input.teachers:q}"
            " --given {input.given:q} --seed {wildcards.seed} --device {resources.device}"
            " --batch-tokens {resources.batch_tokens} --chunk-sentences {resources.chunk_sentences}"
            " --state {STATE}/trajectories.{wildcards.kind}.{wildcards.part}.seed{wildcards.seed}"
            " --trajectories {output:q}",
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
    shell:
        job("gather_trajectories", "--shards {input.shards:q} --sources {input.sources:q} --trajectories {output:q}")
