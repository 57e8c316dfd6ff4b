"""Each system's translations, rewards and speed."""


rule select:
    """Take a system's translations from its stored search."""
    input:
        nbest=lambda wildcards: NBEST.format(
            seed=wildcards.seed, part=wildcards.split, **search_of(wildcards.system)
        ),
        tuned=lambda wildcards: [TUNED] * (wildcards.system == "bsr"),
        sources=text("{split}")[0],
        subwords=SUBWORDS,
    output:
        text=TRANSLATION,
        tokens=TOKENS,
    log:
        f"{LOGS}/select.{{system}}.{{split}}.seed{{seed}}.log",
    wildcard_constraints:
        system=one_of([*SYSTEMS, *OWN_SYSTEMS]),
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "evaluate"),
    shell:
        job(
            "select",
            "--nbest {input.nbest:q} --tuned {input.tuned:q} --sources {input.sources:q}"
            " --subwords {input.subwords:q} --text {output.text:q} --tokens {output.tokens:q}",
            f" --language {TARGET}",
        )


rule adopt_translations:
    """Check an outside system's file against its set, before anything is trained."""
    input:
        file=lambda wildcards: os.path.abspath(OUTSIDE[wildcards.system][wildcards.split]),
        sources=text("{split}")[0],
    output:
        TRANSLATION,
    log:
        f"{LOGS}/adopt.{{system}}.{{split}}.seed{{seed}}.log",
    wildcard_constraints:
        system=one_of(OUTSIDE),
    conda:
        ENVIRONMENT
    localrule: True
    priority: 1
    resources:
        **needs("small", "evaluate"),
    shell:
        job(
            "adopt_translations",
            "--file {input.file:q} --sources {input.sources:q} --text {output:q}",
        )


# A rule for each set, since an outside system need not have them all.
for split in SPLITS:

    rule:
        name:
            f"rewards_{split}"
        input:
            teachers=[model(name) for name in REWARD_MODELS],
            sources=text(split)[0],
            translations=[*scored_outputs(split), text(split)[1]],
        output:
            for_each(REWARDS, [*STUDY.systems, REFERENCE], [split], ["{seed}"]),
        log:
            f"{LOGS}/rewards.{split}.seed{{seed}}.log",
        conda:
            ENVIRONMENT
        threads: RESOURCES.search_threads
        resources:
            **search_needs("evaluate"),
        shell:
            job(
                "rewards",
                "--teachers {input.teachers:q} --sources {input.sources:q} --translations {input.translations:q}"
                " --device {resources.device} --rewards {output:q}",
            )


rule speed:
    """Time every system and seed, one after the other. No other job of the run disturbs it."""
    input:
        models=expand([path for each in timed_decoders().values() for path in each["models"]], seed=SEEDS),
        tuned=[TUNED] * ("bsr" in STUDY.systems),
        sources=text("test")[0],
    output:
        TIMINGS,
    log:
        f"{LOGS}/speed.log",
    conda:
        ENVIRONMENT
    priority: -1
    threads: undisturbed_threads
    resources:
        **search_needs("evaluate"),
        timed_threads=lambda wildcards, threads: str(min(threads, RESOURCES.search_threads)),
    params:
        decoders=lambda _: json.dumps(timed_decoders()),
        seeds=SEEDS,
        precision=STUDY.search.precision,
        sentences=STUDY.evaluation.speed_sentences,
        conditions=(RESOURCES.device, RESOURCES.search_threads, ENGINE_VERSION, triton_is_wanted()),
    shell:
        job(
            "speed",
            "--decoders {params.decoders:q} --seeds {params.seeds} --sources {input.sources:q} --tuned {input.tuned:q}"
            " --sentences {params.sentences} --precision {params.precision} --device {resources.device}"
            " --timed-threads {resources.timed_threads} --timings {output:q}",
        )
