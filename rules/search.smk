"""Search a held-out set or a shard of the training sources, and store the n-best lists.

A decoder is a model's name, or `bsr` for both teachers. A non-autoregressive one adds its passes, as in
`nat.p10`. No path here holds γ, so no search depends on it.
"""

NBEST = f"{WORK}/nbest/seed{{seed}}/{{part}}/{{decoder}}.b{{beam}}.nbest"
SHARD = f"{WORK}/shards/{{part}}.txt"
SEARCH_ARGUMENTS = (
    "--sources {input.sources:q} --models {input.models:q} --beam {wildcards.beam}"
    " --precision {params.precision} --device {resources.device}"
    " --batch-tokens {resources.batch_tokens} --chunk-sentences {resources.chunk_sentences}"
    " --state {STATE}/search.{wildcards.decoder}.b{wildcards.beam}.{wildcards.part}.seed{wildcards.seed}"
    " --nbest {output:q}"
)


def decoder_models(wildcards):
    names = TEACHERS if wildcards.decoder == "bsr" else [wildcards.decoder.partition(".")[0]]
    return [model(name, wildcards.seed) for name in names]


def passes_of(wildcards):
    return wildcards.decoder.partition(".p")[2] or "None"


def sources_of(wildcards):
    return text(wildcards.part)[0] if wildcards.part in SPLITS else SHARD.format(part=wildcards.part)


rule search:
    """Decode with the forward teacher. For `bsr`, also score every candidate with the reverse one."""
    input:
        sources=sources_of,
        models=decoder_models,
    output:
        NBEST,
    log:
        f"{LOGS}/search.{{decoder}}.b{{beam}}.{{part}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/search.{{decoder}}.b{{beam}}.{{part}}.seed{{seed}}.tsv"
    wildcard_constraints:
        decoder="forward|bsr",
    threads: RESOURCES.search_threads
    resources:
        **SEARCH_RESOURCES,
    params:
        precision=STUDY.search.precision,
    shell:
        job("search", SEARCH_ARGUMENTS)


use rule search as decode_student with:
    wildcard_constraints:
        decoder=one_of(STUDENTS),
