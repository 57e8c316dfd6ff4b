"""`kd` and `kd_beam`: trained like the forward teacher, on a pseudo-corpus."""


use rule binarize as binarize_pseudo_corpus with:
    input:
        texts=[PSEUDO_SOURCE, PSEUDO_IDS if KEEPS_IDS else PSEUDO],
        subwords=SUBWORDS,
    output:
        directory(PSEUDO_BINARY),
    log:
        f"{LOGS}/binarize.{{system}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/binarize.{{system}}.seed{{seed}}.tsv"
    resources:
        **needs("text", "pseudo_corpus"),


use rule train_teacher as distil with:
    input:
        data=lambda wildcards: PSEUDO_BINARY.format(seed=wildcards.seed, system=DISTILLED_FROM[wildcards.model]),
        valid=text("valid"),
        subwords=SUBWORDS,
    output:
        directory(POINT),
    log:
        f"{LOGS}/train.{{model}}.{{point}}.seed{{seed}}.log",
    benchmark:
        f"{BENCHMARKS}/train.{{model}}.{{point}}.seed{{seed}}.tsv"
    wildcard_constraints:
        model=one_of(DISTILLED_FROM),
