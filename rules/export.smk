"""Models for CTranslate2. Each is scored and timed as a system, and then gets a card with those scores."""


rule convert:
    """Write a model's weights in CTranslate2's format."""
    input:
        lambda wildcards: model(EXPORTS[wildcards.system].model),
    output:
        directory(CONVERTED),
    log:
        f"{LOGS}/convert.{{system}}.seed{{seed}}.log",
    wildcard_constraints:
        system=one_of(EXPORTS),
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "export"),
    params:
        precision=lambda wildcards: EXPORTS[wildcards.system].precision,
    shell:
        job("convert", "--model {input:q} --precision {params.precision} --folder {output:q}")


rule export_model:
    """Put it beside its model card."""
    input:
        converted=CONVERTED,
        summary=SUMMARY,
        scores=SCORES,
    output:
        directory(EXPORT),
    log:
        f"{LOGS}/export.{{system}}.seed{{seed}}.log",
    wildcard_constraints:
        system=one_of(EXPORTS),
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "export"),
    shell:
        job(
            "export",
            "--converted {input.converted:q} --summary {input.summary:q} --scores {input.scores:q} --folder {output:q}",
        )
