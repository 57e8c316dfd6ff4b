"""The functions behind the inputs and params of each stage."""

from functools import cache

from amortized_nmt.evaluation.grids import chosen_point
from amortized_nmt.stored.tuned import has_gamma, read_tuned

# teachers.smk


def direction(wildcards):
    return LANGUAGES[::-1] if wildcards.model == "reverse" else LANGUAGES


def training_settings(wildcards):
    return STUDY.training if wildcards.model in TEACHERS else settings_of(wildcards).training


# search.smk


def decoder_models(wildcards):
    names = TEACHERS if wildcards.decoder == "bsr" else [wildcards.decoder.partition(".")[0]]
    return [model(name, wildcards.seed) for name in names]


def passes_of(wildcards):
    return wildcards.decoder.partition(".p")[2] or "None"


def sources_of(wildcards):
    return text(wildcards.part)[0] if wildcards.part in SPLITS else SHARD.format(part=wildcards.part)


# tuning.smk


def outcome_of(checkpoint, **wildcards):
    """Its first output, once it has run."""
    path = Path(checkpoint.get(**wildcards).output[0])
    forget_expected_updates(path, path.stat().st_mtime_ns)
    return path


@cache  # once for each run of a checkpoint
def forget_expected_updates(*_):
    """Snakemake plans every job after a pending checkpoint, and would not drop those that prove needless.

    So only the updates that have happened are left as reasons. It then works out the others afresh.
    """
    dag = workflow.dag
    updated = {file for job in dag.finished_jobs for file in job.output}
    for job in dag.jobs:
        if not dag.finished(job):
            dag.reason(job).updated_input_run.intersection_update(updated)


def tuned():
    return read_tuned(outcome_of(checkpoints.tune_reranking))


def tuned_beam():
    # With one width there is nothing to wait for, and a dry run can list every job.
    return STUDY.rerank.beam[0] if len(STUDY.rerank.beam) == 1 else tuned().beam


def gamma_for(pattern, wildcards):
    """The tuned file, as the input of a costly output. Tuning again to the same γ spares that output."""
    is_current = has_gamma(Path(pattern.format(**wildcards)), Path(GAMMA_STAMP), tuned().gamma)
    return ancient(TUNED) if is_current else TUNED


def search_of(name):
    """The wildcards `decoder` and `beam` of a system's search."""
    system = system_named(name)
    if system.method == "refine":
        return {"decoder": f"{system.model}.p{system.passes or STUDY.nat.passes}", "beam": STUDY.nat.length_beam}
    if system.method == "bsr":
        return {"decoder": "bsr", "beam": tuned_beam()}
    return {"decoder": system.model, "beam": STUDY.search.baseline_beam if system.method == "beam" else 1}


# grids.smk


def settings_of(wildcards):
    return POINTS[wildcards.model][wildcards.point]


def points_of(student, seeds):
    return [POINT.format(model=student, point=point, seed=seed) for point, seed in product(POINTS[student], seeds)]


def chosen_of(wildcards):
    """The point's folder alone, so that comparing again with the same outcome copies nothing."""
    names = list(POINTS[wildcards.model])
    if len(names) > 1:
        names = [chosen_point(outcome_of(checkpoints.compare_points, model=wildcards.model))]
    return POINT.format(**wildcards, point=names[0])


# trajectories.smk


def given_for(wildcards):
    kind, _, width = wildcards.kind.partition(".b")
    shard = {"seed": wildcards.seed, "part": wildcards.part}
    if kind == "teacher_wide_beam":
        # BSR's stored lists serve only if they have this very width.
        reused = int(width) in STUDY.rerank.beam and int(width) == tuned_beam()
        return [NBEST.format(**shard, decoder="bsr" if reused else "forward", beam=width)]
    if kind == "bsr":
        return [NBEST.format(**shard, **search_of("bsr")), gamma_for(TRAJECTORY_SHARD, wildcards)]
    if kind == "ensemble":
        return [model("forward", int(wildcards.seed) + 1)]
    return [text("train")[1]] if kind == "references" else []


# fine_tuning.smk


def start_of(wildcards):
    return model("kd" if wildcards.model == "il" else "forward", wildcards.seed)


def data_of(wildcards):
    if wildcards.model == "il":
        return PSEUDO_BINARY.format(seed=wildcards.seed, system="bsr")
    return BINARY


def trajectories_of(wildcards):
    if wildcards.model != "q":
        return []
    point = settings_of(wildcards)
    names = [f"{kind}.b{point.wide_beam}" if kind == "teacher_wide_beam" else kind for kind in point.stored_kinds]
    return expand(TRAJECTORIES, seed=wildcards.seed, kind=names)


# evaluation.smk


def for_each(pattern, systems):
    return [
        pattern.format(system=system, seed=seed, split=split)
        for system, seed, split in product(systems, SEEDS, SPLITS)
    ]


def timings(_):
    return [TIMING.format(seed=seed, **search_of(system)) for system, seed in product(STUDY.systems, SEEDS)]


# nat.smk


def nat_data(wildcards):
    data = NAT.data_of(wildcards.model)
    return BINARY if data == "references" else PSEUDO_BINARY.format(seed=wildcards.seed, system=data)


def needs_teachers(wildcards):
    return NAT.variant(wildcards.model).needs_teachers
