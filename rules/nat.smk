"""The non-autoregressive model, its variants, and their quality at each number of passes."""


rule pretrain_nat:
    """Train the masked language model and its length head, and keep its best validation BLEU."""
    input:
        data=nat_data,
        valid=text("valid"),
        subwords=SUBWORDS,
    output:
        directory(MODEL),
    log:
        f"{LOGS}/train.{{model}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model="nat",
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs(),
    params:
        languages=LANGUAGES,
        architecture=lambda _: NAT.model.as_param(),
        training=lambda _: NAT.training.as_param(),
        masked_training=lambda _: NAT.masked_training.as_param(),
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "pretrain_nat",
            "--data {input.data:q} --valid {input.valid:q} --subwords {input.subwords:q}"
            " --languages {params.languages} --architecture {params.architecture:q}"
            " --training {params.training:q} --masked-training {params.masked_training:q}"
            " --bleu {params.bleu:q} --max-length {params.max_length}",
            TRAINING_ARGUMENTS,
        )


rule tune_nat:
    """Fine-tune one variant by minimum risk training, or at α = 0 by the masked loss alone."""
    input:
        start=model("nat"),
        teachers=lambda wildcards: [model(name) for name in REWARD_MODELS] * needs_teachers(wildcards),
        tuned=lambda wildcards: gamma_for(MODEL, wildcards) if needs_teachers(wildcards) else [],
        data=nat_data,
        valid=text("valid"),
    output:
        directory(MODEL),
    log:
        f"{LOGS}/train.{{model}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model=one_of(NAT.models[1:]),
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs(),
    params:
        settings=lambda wildcards: NAT.variant(wildcards.model).as_param(),
        masked_training=lambda _: NAT.masked_training.as_param(),
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
    shell:
        job(
            "tune_nat",
            "--settings {params.settings:q} --masked-training {params.masked_training:q} --start {input.start:q}"
            " --teachers {input.teachers:q} --tuned {input.tuned:q} --data {input.data:q}"
            " --valid {input.valid:q} --bleu {params.bleu:q}",
            TRAINING_ARGUMENTS,
        )


rule refine:
    """Decode a held-out set for a system. Its decoder ends in its passes, and its beam is one of lengths."""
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
        decoder=rf"({one_of(NAT.models)})\.p\d+",
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **SEARCH_NEEDS,
    params:
        precision=STUDY.search.precision,
        passes=passes_of,
    shell:
        job("search", SEARCH_ARGUMENTS, " --passes {params.passes}")


rule refine_at_passes:
    """Decode a held-out set at each number of passes of the curve."""
    input:
        model=MODEL,
        sources=text("{split}")[0],
    output:
        BY_PASSES,
    log:
        f"{LOGS}/passes.{{model}}.{{split}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/passes.{{model}}.{{split}}.seed{{seed}}.tsv"
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **search_needs("evaluate"),
    params:
        passes=sorted({*NAT.curve_passes, NAT.passes}),
        length_beam=NAT.length_beam,
        precision=STUDY.search.precision,
    shell:
        job(
            "decode_at_passes",
            "--model {input.model:q} --sources {input.sources:q} --passes {params.passes}"
            " --length-beam {params.length_beam} --precision {params.precision} --device {resources.device}"
            " --batch-tokens {resources.batch_tokens} --translations {output:q}",
        )


rule score_passes:
    """Each model's scores at each number of passes, and its paired differences from its controls."""
    input:
        references=REFERENCES,
        translations=for_each(BY_PASSES, NAT_MODELS),
    output:
        scores=PASSES_SCORES[0],
        controls=PASSES_SCORES[1],
    log:
        f"{LOGS}/score_passes.log",
    benchmark:
        f"{BENCHMARKS}/score_passes.tsv"
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    params:
        models=NAT_MODELS,
        seeds=SEEDS,
        splits=SPLITS,
        pairs=[f"{name}:{control}" for name in NAT_MODELS for control in NAT.controls_of(name, NAT_MODELS)],
        bleu=lambda _: STUDY.scoring.as_param(),
        samples=STUDY.evaluation.bootstrap_samples,
    shell:
        job(
            "score_passes",
            "--models {params.models} --seeds {params.seeds} --splits {params.splits} --pairs {params.pairs}"
            " --references {input.references:q} --translations {input.translations:q} --bleu {params.bleu:q}"
            " --samples {params.samples} --scores {output.scores:q} --controls {output.controls:q}",
        )
