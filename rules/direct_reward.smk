"""`rl`: the forward teacher, tuned on the reward of its own outputs. It needs no stored search."""


use rule binarize_language as binarize_monolingual with:
    input:
        texts=MONOLINGUAL,
        subwords=SUBWORDS,
    output:
        directory(MONOLINGUAL_BINARY),
    log:
        f"{LOGS}/binarize_monolingual.log",
    params:
        max_length=STUDY.cleaning.max_length,
        language=SOURCE,


rule train_on_reward:
    """Train one point of the grid of rl, and keep its best validation score."""
    input:
        teachers=[model(name) for name in REWARD_MODELS],
        tuned=lambda wildcards: gamma_for(POINT, wildcards),
        data=BINARY,
        monolingual=[MONOLINGUAL_BINARY] * HAS_MONOLINGUAL,
        valid=text("valid"),
    output:
        directory(POINT),
    log:
        f"{LOGS}/train.{{model}}.{{point}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.{{point}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model="rl",
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs(),
    params:
        settings=lambda wildcards: settings_of(wildcards).as_param(),
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
        baseline_beam=STUDY.search.baseline_beam,
    shell:
        job(
            "fine_tune",
            "--student rl --settings {params.settings:q} --start {input.teachers[0]:q} --teachers {input.teachers:q}"
            " --tuned {input.tuned:q} --trajectories --data {input.data:q} --monolingual {input.monolingual:q}"
            " --valid {input.valid:q} --bleu {params.bleu:q} --baseline-beam {params.baseline_beam}",
            TRAINING_ARGUMENTS,
        )
