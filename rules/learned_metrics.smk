"""BLEURT and COMET, where the settings name a checkpoint."""


rule fetch_checkpoint:
    """Install the metric's libraries, and download or check its checkpoint."""
    input:
        lambda wildcards: checkpoint_files(wildcards.metric),
    output:
        CHECKPOINT,
    log:
        f"{LOGS}/checkpoint.{{metric}}.log",
    conda:
        ENVIRONMENT
    localrule: True
    priority: 1
    resources:
        **needs("small", "data"),
    params:
        checkpoint=lambda wildcards: LEARNED_METRICS[wildcards.metric],
    shell:
        job("fetch_checkpoint", "--metric {wildcards.metric} --checkpoint={params.checkpoint:q} --record {output:q}")


rule learned_metric:
    """Score each sentence of one system and set, for every seed."""
    input:
        record=CHECKPOINT,
        texts=text("{split}"),
        translations=expand(TRANSLATION, seed=SEEDS, allow_missing=True),
    output:
        expand(LEARNED, seed=SEEDS, allow_missing=True),
    log:
        f"{LOGS}/{{metric}}.{{system}}.{{split}}.log",
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **search_needs("evaluate"),
    params:
        **({"lowercase": True} if LEARNED_IN_LOWER_CASE else {}),  # cased scores have none, and stay current
    shell:
        job(
            "learned_metric",
            "--metric {wildcards.metric} --record {input.record:q} --sources {input.texts[0]:q}"
            " --references {input.texts[1]:q} --translations {input.translations:q} --device {resources.device}"
            " --scores {output:q}",
            " --lowercase {params.lowercase}" * LEARNED_IN_LOWER_CASE,
        )
