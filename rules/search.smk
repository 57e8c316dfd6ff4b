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
        precision=precision_of,
    shell:
        job("search", SEARCH_ARGUMENTS)


rule reverse_scores:
    """Score a shard's lists as far as the tuned γ needs. A new γ repeats this, and not the search."""
    input:
        lists=NBEST.replace("{decoder}", "forward"),
        sources=sources_of,
        models=[model(name) for name in TEACHERS],
        tuned=lambda wildcards: gamma_for(NBEST, wildcards),
    output:
        NBEST,
    log:
        f"{LOGS}/search.{{decoder}}.b{{beam}}.{{part}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/search.{{decoder}}.b{{beam}}.{{part}}.seed{{seed}}.tsv"
    wildcard_constraints:
        decoder="pruned",
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **SEARCH_NEEDS,
    shell:
        job(
            "reverse_scores",
            "--lists {input.lists:q} --sources {input.sources:q} --models {input.models:q} --tuned {input.tuned:q}"
            " --device {resources.device} --batch-tokens {resources.batch_tokens} --memory-mb {resources.budget}"
            " --chunk-sentences {resources.chunk_sentences} --state {resources.state} --nbest {output:q}",
        )


use rule search as decode_student with:
    wildcard_constraints:
        decoder=one_of([*STUDENTS, *EXPORTS]),
