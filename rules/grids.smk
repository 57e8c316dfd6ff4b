"""Each point of a student's grid is trained as a model, and the best becomes the student."""


checkpoint compare_points:
    """Table a student's grid, and mark the point that is best on validation over all seeds."""
    input:
        lambda wildcards: points_of(wildcards.model, SEEDS),
    output:
        GRID,
    log:
        f"{LOGS}/grid.{{model}}.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", lambda wildcards: wildcards.model),
    shell:
        job("grid", "--points {input:q} --grid {output:q}")


rule choose_point:
    """Copy the chosen point's model to where the student is expected."""
    input:
        chosen_of,
    output:
        directory(MODEL),
    log:
        f"{LOGS}/choose.{{model}}.seed{{seed}}.log",
    wildcard_constraints:
        model=one_of(STUDENTS),
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", lambda wildcards: wildcards.model),
    shell:
        job("choose", "--point {input:q} --model {output:q}")
