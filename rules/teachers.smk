"""The forward and reverse teachers."""


rule train_teacher:
    """Train a transformer by maximum likelihood, and keep its best validation BLEU."""
    input:
        data=BINARY,
        valid=lambda wildcards: text("valid", direction(wildcards)),
        subwords=SUBWORDS,
    output:
        directory(UNPOLISHED if POLISHED else MODEL),
    log:
        f"{LOGS}/train.{{model}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model=one_of(name for name in TEACHERS if name not in GIVEN),
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs(search_precision=" ".join(STUDY.precisions)),
    params:
        languages=direction,
        architecture=lambda wildcards: architecture_of(wildcards).as_param(),
        training=lambda wildcards: training_settings(wildcards).as_param(),
        bleu=lambda wildcards: STUDY.bleu_into(direction(wildcards)[1]).as_param(),
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "train",
            "--data {input.data:q} --valid {input.valid:q} --subwords {input.subwords:q}"
            " --languages {params.languages} --architecture {params.architecture:q}"
            " --training {params.training:q} --bleu {params.bleu:q} --max-length {params.max_length}"
            " --search-precision {resources.search_precision}",
            TRAINING_ARGUMENTS,
        )


rule adopt_model:
    """Copy a model that the user gave to where a trained one would be."""
    input:
        given=lambda wildcards: given_files(wildcards.model),
        subwords=SUBWORDS,
    output:
        directory(MODEL),
    log:
        f"{LOGS}/adopt.{{model}}.seed{{seed}}.log",
    wildcard_constraints:
        model=one_of(name for name in GIVEN if name not in POLISHED),
    conda:
        ENVIRONMENT
    priority: 1
    resources:
        **needs("text", "teachers", must_share=lambda wildcards: str(wildcards.model != "lm" or "il" in STUDY.models)),
    params:
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "adopt_model",
            "--given {input.given:q} --subwords {input.subwords:q} --must-share {resources.must_share}"
            " --max-length {params.max_length} --seed {wildcards.seed} --model {output:q}",
        )


use rule adopt_model as adopt_unpolished with:
    output:
        directory(UNPOLISHED),
    wildcard_constraints:
        model=one_of(name for name in GIVEN if name in POLISHED),


rule polish_teacher:
    """Train a teacher further to be consistent under noise, and keep its best validation loss."""
    input:
        start=UNPOLISHED,
        data=BINARY,
        valid=lambda wildcards: text("valid", direction(wildcards)),
    output:
        directory(MODEL),
    log:
        f"{LOGS}/polish.{{model}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/polish.{{model}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model=one_of(POLISHED),
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs("polish"),
    params:
        settings=lambda _: STUDY.polish.as_param(),
        bleu=lambda wildcards: STUDY.bleu_into(direction(wildcards)[1]).as_param(),
    shell:
        job(
            "polish",
            "--settings {params.settings:q} --start {input.start:q} --data {input.data:q}"
            " --valid {input.valid:q} --bleu {params.bleu:q}",
            TRAINING_ARGUMENTS,
        )
