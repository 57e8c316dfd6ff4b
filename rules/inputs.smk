"""The functions behind the inputs and params of each stage."""

import glob

from amortized_nmt.evaluation.grids import chosen_point
from amortized_nmt.stored.tuned import has_gamma, read_tuned

# teachers.smk


def direction(wildcards):
    return LANGUAGES[::-1] if wildcards.model == "reverse" else LANGUAGES


def recipe_of(wildcards):
    return STUDY.teacher(wildcards.model) if wildcards.model in TEACHERS else settings_of(wildcards)


def training_settings(wildcards):
    return recipe_of(wildcards).training


def architecture_of(wildcards):
    return recipe_of(wildcards).model or STUDY.model


def given_files(name):
    """Not the folder, whose date says nothing of them."""
    folder = GIVEN[name]
    files = folder / model_folder.DESCRIPTION, folder / model_folder.WEIGHTS, model_folder.vocabulary_file(folder)
    return [os.path.abspath(file) if str(file).startswith("-") else str(file) for file in files]


# search.smk


def models_of(decoder, seed="{seed}"):
    if decoder in EXPORTS:
        return [CONVERTED.format(seed=seed, system=decoder)]
    names = {"bsr": TEACHERS, "bsr_lm": REWARD_MODELS}.get(decoder, [decoder.partition(".")[0]])
    return [model(name, seed) for name in names]


def decoder_models(wildcards):
    return models_of(wildcards.decoder, wildcards.seed)


def passes_of(wildcards):
    return wildcards.decoder.partition(".p")[2] or "None"


def precision_of(wildcards):
    return (wildcards.part not in SPLITS and STUDY.pseudo_corpus.precision) or STUDY.search.precision


def sources_of(wildcards):
    return text(wildcards.part)[0] if wildcards.part in SPLITS else SHARD.format(part=wildcards.part)


# tuning.smk


def tuned():
    return read_tuned(outcome_of(checkpoints.tune_reranking))


def tuned_beam():
    # With one width there is nothing to wait for, and a dry run can list every job.
    return STUDY.rerank.beam[0] if len(STUDY.rerank.beam) == 1 else tuned().beam


def gamma_for(pattern, wildcards):
    """The tuned file, as the input of a costly output. Tuning again to the same γ spares that output."""
    is_current = has_gamma(Path(pattern.format(**wildcards)), Path(GAMMA_STAMP), tuned())
    return ancient(TUNED) if is_current else TUNED


def decoder_of(name):
    """A system's decoder, its beam (None for the tuned one) and its passes."""
    system = system_named(name)
    if system.method == "refine":
        passes = system.passes or STUDY.nat.passes
        return f"{system.model}.p{passes}", STUDY.nat.length_beam, passes
    choices = {"bsr": (BSR, None), "beam": (system.model, STUDY.search.baseline_beam), "export": (name, 1)}
    return *choices.get(system.method, (system.model, 1)), None


def search_of(name):
    """The wildcards `decoder` and `beam` of a system's search."""
    decoder, beam, _ = decoder_of(name)
    return {"decoder": decoder, "beam": beam or tuned_beam()}


def shard_lists(system, seed, part):
    """BSR's are pruned, unless they have a language model's term or are there already with every score."""
    search = search_of(system)
    whole = NBEST.format(seed=seed, part=part, **search)
    if search["decoder"] != "bsr" or not (STUDY.pseudo_corpus.prune and MAY_PRUNE) or os.path.exists(whole):
        return whole
    return NBEST.format(seed=seed, part=part, **search | {"decoder": "pruned"})


# grids.smk


def settings_of(wildcards):
    return POINTS[wildcards.model][wildcards.point]


def points_of(student, seeds):
    return [POINT.format(model=student, point=point, seed=seed) for point, seed in product(POINTS[student], seeds)]


def chosen_of(wildcards):
    """The point's folder alone, so that comparing again with the same outcome copies nothing."""
    names = list(POINTS[wildcards.model])
    if len(names) > 1:
        compared = "q" if wildcards.model in Q_VARIANTS else wildcards.model
        names = [chosen_point(outcome_of(checkpoints.compare_points, model=compared))]
    return POINT.format(**wildcards, point=names[0])


# trajectories.smk


def kinds_of(point):
    return [f"{kind}.b{point.wide_beam}" if kind == "teacher_wide_beam" else kind for kind in point.stored_kinds]


def given_for(wildcards):
    kind, _, width = wildcards.kind.partition(".b")
    shard = {"seed": wildcards.seed, "part": wildcards.part}
    if kind == "teacher_wide_beam":
        # BSR's stored lists serve only if they have this very width.
        reused = int(width) in STUDY.rerank.beam and int(width) == tuned_beam()
        whole = NBEST.format(**shard, decoder="bsr", beam=width)
        reused = reused and (LM or shard_lists("bsr", **shard) == whole)  # pruned ones begin as the plain search
        return [whole if reused else NBEST.format(**shard, decoder="forward", beam=width)]
    if kind == "bsr":
        return [shard_lists("bsr", **shard), gamma_for(TRAJECTORY_SHARD, wildcards)]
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
    if wildcards.model not in ("q", *Q_VARIANTS):
        return []
    return expand(TRAJECTORIES, seed=wildcards.seed, kind=kinds_of(settings_of(wildcards)))


# evaluation.smk, scores.smk
def for_each(pattern, systems, splits=SPLITS, seeds=SEEDS, **wildcards):
    return [
        pattern.format(system=system, model=system, seed=seed, split=split, **wildcards)
        for system, seed, split in product(systems, seeds, splits)
        if split in STUDY.splits_of(system)
    ]


def scored_outputs(split):
    """Token ids where a model of the study wrote them, and otherwise text."""
    patterns = {system: TRANSLATION if system in OUTSIDE else TOKENS for system in STUDY.systems}
    return [path for system, each in patterns.items() for path in for_each(each, [system], [split], ["{seed}"])]


def timed_decoders():
    decoders = {system: decoder_of(system) for system in OWN_SYSTEMS}
    return {
        system: {"models": models_of(decoder), "beam": beam, "passes": passes}
        for system, (decoder, beam, passes) in decoders.items()
    }


# learned_metrics.smk
def checkpoint_files(metric):
    """Those of a folder, so that new weights under the same name are scored with."""
    folder = os.path.abspath(os.path.expanduser(LEARNED_METRICS[metric]))
    return sorted(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(folder), "**"), recursive=True)))


# nat.smk


def nat_data(wildcards):
    data = NAT.data_of(wildcards.model)
    return BINARY if data == "references" else PSEUDO_BINARY.format(seed=wildcards.seed, system=data)


def needs_teachers(wildcards):
    return NAT.variant(wildcards.model).needs_teachers
