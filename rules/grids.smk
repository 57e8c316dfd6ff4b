"""Each point of a student's grid is trained as a model, and the best becomes the student."""

POINT = f"{WORK}/grids/seed{{seed}}/{{model}}/{{point}}"
GRID = f"{RESULTS}/grids/{{model}}.tsv"
POINTS = {student: STUDY.grid(student) for student in STUDENTS}


def settings_of(wildcards):
    return POINTS[wildcards.model][wildcards.point]


def points_of(student, seeds):
    return [POINT.format(model=student, point=point, seed=seed) for point, seed in product(POINTS[student], seeds)]


rule compare_points:
    """Table a student's grid, and mark the point with the best validation BLEU over all seeds."""
    input:
        lambda wildcards: points_of(wildcards.model, SEEDS),
    output:
        GRID,
    log:
        f"{LOGS}/grid.{{model}}.log",
    shell:
        job("grid", "--points {input:q} --grid {output:q}")


rule choose_point:
    """Copy the chosen point's model to where the student is expected."""
    input:
        points=lambda wildcards: points_of(wildcards.model, [wildcards.seed]),
        grid=lambda wildcards: [GRID.format(model=wildcards.model)] if len(POINTS[wildcards.model]) > 1 else [],
    output:
        directory(MODEL),
    log:
        f"{LOGS}/choose.{{model}}.seed{{seed}}.log",
    wildcard_constraints:
        model=one_of(STUDENTS),
    shell:
        job("choose", "--points {input.points:q} --grid {input.grid:q} --model {output:q}")
