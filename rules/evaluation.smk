"""Each system's translations, rewards and speed, and the scores of them all."""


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
        system=one_of([*SYSTEMS, *STUDY.systems]),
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
        )


rule rewards:
    """Score a system's translations, or the references, with both teachers."""
    input:
        teachers=[model(name) for name in TEACHERS],
        sources=text("{split}")[0],
        translations=lambda wildcards: text("{split}")[1] if wildcards.system == REFERENCE else TOKENS,
    output:
        REWARDS,
    log:
        f"{LOGS}/rewards.{{system}}.{{split}}.seed{{seed}}.log",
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
    """Time one way of decoding. No other job of the run disturbs it."""
    input:
        models=decoder_models,
        sources=text("test")[0],
    output:
        TIMING,
    log:
        f"{LOGS}/speed.{{decoder}}.b{{beam}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    priority: -1
    threads: undisturbed_threads
    resources:
        **search_needs("evaluate"),
        passes=passes_of,
        timed_threads=lambda wildcards, threads: str(min(threads, RESOURCES.search_threads)),
    params:
        precision=STUDY.search.precision,
        sentences=STUDY.evaluation.speed_sentences,
        conditions=(RESOURCES.device, RESOURCES.search_threads, ENGINE_VERSION),  # a table must not mix them
    shell:
        job(
            "speed",
            "--models {input.models:q} --sources {input.sources:q} --beam {wildcards.beam}"
            " --sentences {params.sentences} --precision {params.precision} --device {resources.device}"
            " --timed-threads {resources.timed_threads} --passes {resources.passes} --timing {output:q}",
        )


rule scores:
    """BLEU, chrF, mean rewards, gap closed and speed, with bootstrap intervals."""
    input:
        references=REFERENCES,
        translations=for_each(TRANSLATION, STUDY.systems),
        rewards=for_each(REWARDS, [*STUDY.systems, REFERENCE]),
        timings=timings,
        tuned=TUNED,
        overlaps=OVERLAPS,
    output:
        scores=SCORES,
        intervals=INTERVALS,
    log:
        f"{LOGS}/scores.log",
    benchmark:
        f"{BENCHMARKS}/scores.tsv"
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    params:
        systems=STUDY.systems,
        seeds=SEEDS,
        splits=SPLITS,
        bleu=lambda _: STUDY.bleu_into(TARGET).as_param(),
        samples=STUDY.evaluation.bootstrap_samples,
    shell:
        job(
            "scores",
            "--systems {params.systems} --seeds {params.seeds} --splits {params.splits}"
            " --references {input.references:q} --translations {input.translations:q}"
            " --rewards {input.rewards:q} --timings {input.timings:q} --tuned {input.tuned:q}"
            " --bleu {params.bleu:q} --samples {params.samples}"
            " --scores {output.scores:q} --intervals {output.intervals:q}",
        )
