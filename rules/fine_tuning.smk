"""`il` and `q`: students that start from a trained model and learn from both teachers."""


rule fine_tune:
    """Train one point of the student's grid, and keep its best validation score."""
    input:
        start=start_of,
        teachers=[model(name) for name in REWARD_MODELS],
        tuned=lambda wildcards: gamma_for(POINT, wildcards),
        trajectories=trajectories_of,
        data=data_of,
        valid=text("valid"),
    output:
        directory(POINT),
    log:
        f"{LOGS}/train.{{model}}.{{point}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.{{point}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model=one_of(["il", "q", *Q_VARIANTS]),
    conda:
        ENVIRONMENT
    threads: TRAINING_THREADS
    resources:
        **training_needs(),
    params:
        settings=lambda wildcards: settings_of(wildcards).as_param(),
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
    shell:
        job(
            "fine_tune",
            "--student {wildcards.model} --settings {params.settings:q} --start {input.start:q}"
            " --teachers {input.teachers:q} --tuned {input.tuned:q} --trajectories {input.trajectories:q}"
            " --data {input.data:q} --valid {input.valid:q} --bleu {params.bleu:q}",
            TRAINING_ARGUMENTS,
        )
