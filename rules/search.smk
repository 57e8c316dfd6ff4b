"""Search a held-out set or a shard of the training sources, and store the n-best lists.

A decoder is a model's name, an export's, or `bsr` for both teachers. A non-autoregressive one adds its passes, as in
`nat.p10`. No path here holds γ, so no search depends on it.
"""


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
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **SEARCH_NEEDS,
    params:
        precision=STUDY.search.precision,
    shell:
        job("search", SEARCH_ARGUMENTS)


use rule search as decode_student with:
    wildcard_constraints:
        decoder=one_of([*STUDENTS, *EXPORTS]),
