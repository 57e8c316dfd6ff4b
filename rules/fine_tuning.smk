"""`il` and `q`: students that start from a trained model and learn from both teachers."""


def start_of(wildcards):
    return model("kd" if wildcards.model == "il" else "forward", wildcards.seed)


def data_of(wildcards):
    if wildcards.model == "il":
        return PSEUDO_BINARY.format(seed=wildcards.seed, system="bsr")
    return rules.binarize.output[0]


def trajectories_of(wildcards):
    if wildcards.model != "q":
        return []
    point = settings_of(wildcards)
    names = [f"{kind}.b{point.wide_beam}" if kind == "teacher_wide_beam" else kind for kind in point.stored_kinds]
    return expand(TRAJECTORIES, seed=wildcards.seed, kind=names)


rule fine_tune:
    """Train one point of the student's grid, and keep its best validation score."""
    input:
        start=start_of,
        teachers=[model(name) for name in TEACHERS],
        tuned=TUNED,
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
        model="il|q",
    threads: TRAINING_THREADS
    resources:
        **TRAINING_RESOURCES,
    params:
        settings=lambda wildcards: settings_of(wildcards).as_param(),
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
    shell:
        job(
            "fine_tune",
            "--student {wildcards.model} --settings {params.settings:q} --start {input.start:q}"
            " --teachers {input.teachers:q} --tuned {input.tuned:q} --trajectories {input.trajectories:q}"
            " --data {input.data:q} --valid {input.valid:q} --bleu {params.bleu:q}" + TRAINING_ARGUMENTS,
        )
