"""The language model of the reward, and its scores of BSR's candidates."""


rule binarize_language:
    """Write the training targets and any further target text in fairseq's binary format."""
    input:
        texts=[text("train")[1], *[TARGET_MONOLINGUAL] * bool(STUDY.corpus.target_monolingual)],
        subwords=SUBWORDS,
    output:
        directory(LANGUAGE_BINARY),
    log:
        f"{LOGS}/binarize_language.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data"),
    params:
        max_length=STUDY.cleaning.max_length,
        language=TARGET,
    shell:
        job(
            "binarize_language",
            "--texts {input.texts:q} --subwords {input.subwords:q} --max-length {params.max_length} --data {output:q}",
            " --language {params.language}",
        )


rule train_language_model:
    """Train it by maximum likelihood, and keep its lowest validation loss."""
    input:
        data=LANGUAGE_BINARY,
        valid=text("valid")[1],
        subwords=SUBWORDS,
    output:
        directory(MODEL),
    log:
        f"{LOGS}/train.{{model}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model=one_of({"lm"} - GIVEN.keys()),
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs(),
    params:
        architecture=lambda _: LM.model.as_param(),
        training=lambda _: LM.training.as_param(),
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "train_language_model",
            "--data {input.data:q} --valid {input.valid:q} --subwords {input.subwords:q}"
            " --architecture {params.architecture:q} --training {params.training:q} --max-length {params.max_length}",
            f" --language {TARGET}",
            TRAINING_ARGUMENTS,
        )


rule language_scores:
    """Add its score to every candidate of a stored search."""
    input:
        lists=NBEST.replace("{decoder}", "bsr"),
        forward=model("forward"),
        language_model=model("lm"),
    output:
        NBEST,
    log:
        f"{LOGS}/search.{{decoder}}.b{{beam}}.{{part}}.seed{{seed}}.log",
    wildcard_constraints:
        decoder="bsr_lm",
    conda:
        ENVIRONMENT
    threads: RESOURCES.search_threads
    resources:
        **SEARCH_NEEDS,
    shell:
        job(
            "language_scores",
            "--lists {input.lists:q} --forward {input.forward:q} --language-model {input.language_model:q}"
            " --device {resources.device} --chunk-sentences {resources.chunk_sentences} --state {resources.state}"
            " --nbest {output:q}",
        )
