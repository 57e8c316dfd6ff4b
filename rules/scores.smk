"""From translations and rewards to the stored statistics that the report reads."""


rule statistics:
    """Count each sentence's matches, edits, copies and repeats once."""
    input:
        translations=TRANSLATION,
        sources=text("{split}")[0],
        references=text("{split}")[1],
    output:
        STATISTICS,
    log:
        f"{LOGS}/statistics.{{system}}.{{split}}.seed{{seed}}.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    params:
        bleu=lambda _: STUDY.scoring.as_param(),
    shell:
        job(
            "statistics",
            "--translations {input.translations:q} --sources {input.sources:q} --references {input.references:q}"
            " --bleu {params.bleu:q} --statistics {output:q}",
        )


rule scores:
    """Every metric, with bootstrap intervals, and paired tests against `beam` and `bsr`."""
    input:
        statistics=for_each(STATISTICS, STUDY.systems),
        rewards=for_each(REWARDS, [*STUDY.systems, REFERENCE]),
        learned=[path for metric in LEARNED_METRICS for path in for_each(LEARNED, STUDY.systems, metric=metric)],
        checkpoints=expand(CHECKPOINT, metric=LEARNED_METRICS),
        timings=TIMINGS,
        tuned=TUNED,
        overlaps=OVERLAPS,
    output:
        scores=SCORES,
        intervals=INTERVALS,
        comparisons=COMPARISONS,
    log:
        f"{LOGS}/scores.log",
    benchmark:
        f"{BENCHMARKS}/scores.tsv"
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    params:
        bleu=lambda _: STUDY.scoring.as_param(),
        samples=STUDY.evaluation.bootstrap_samples,
    shell:
        job(
            "scores",
            "--statistics {input.statistics:q} --rewards {input.rewards:q} --learned {input.learned:q}"
            " --checkpoints {input.checkpoints:q} --timings {input.timings:q} --tuned {input.tuned:q}"
            f" --learned-in-lower-case {LEARNED_IN_LOWER_CASE}"
            " --bleu {params.bleu:q} --samples {params.samples} --scores {output.scores:q}"
            " --intervals {output.intervals:q} --comparisons {output.comparisons:q}",
            f" --given {' '.join(GIVEN)}",
        )


rule similarity:
    """BLEU between each pair of systems."""
    input:
        for_each(TRANSLATION, STUDY.systems, TESTS),
    output:
        SIMILARITY,
    log:
        f"{LOGS}/similarity.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    params:
        bleu=lambda _: STUDY.scoring.as_param(),
    shell:
        job(
            "similarity",
            "--translations {input:q} --bleu {params.bleu:q} --similarity {output:q}",
        )


rule lengths:
    """Output length and token repetition, in buckets of source length."""
    input:
        texts=TEST_TEXTS,
        translations=for_each(TRANSLATION, STUDY.systems, TESTS),
        subwords=SUBWORDS,
    output:
        LENGTHS,
    log:
        f"{LOGS}/lengths.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    params:
        width=STUDY.evaluation.bucket_width,
    shell:
        job(
            "lengths",
            "--texts {input.texts:q} --translations {input.translations:q} --subwords {input.subwords:q}"
            " --width {params.width} --lengths {output:q}",
        )


rule sentences:
    """Collect the first seed's translations and rewards, for the examples and the sentence browser."""
    input:
        texts=TEST_TEXTS,
        translations=for_each(TRANSLATION, STUDY.systems, TESTS, SEEDS[:1]),
        rewards=for_each(REWARDS, [*STUDY.systems, REFERENCE], TESTS, SEEDS[:1]),
        subwords=SUBWORDS,
        tuned=TUNED,
    output:
        SENTENCES,
    log:
        f"{LOGS}/sentences.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "evaluate"),
    shell:
        job(
            "sentences",
            "--texts {input.texts:q} --translations {input.translations:q} --rewards {input.rewards:q}"
            " --subwords {input.subwords:q} --tuned {input.tuned:q} --sentences {output:q}",
        )


rule summary:
    """Collect what the report says about the settings, the corpus, the models and their costs."""
    input:
        references=REFERENCES,
        inputs=corpus_files(),
        outside=OUTSIDE_PATHS,
        cleaning=CLEANING_COUNTS,
        monolingual=[MONOLINGUAL_COUNTS] * HAS_MONOLINGUAL,
        overlaps=OVERLAPS,
        scores=[SCORES, INTERVALS, COMPARISONS, SIMILARITY, LENGTHS, SENTENCES, TUNING_GRID],
        passes=PASSES_SCORES * bool(NAT_MODELS),
        tuned=lambda _: str(outcome_of(checkpoints.tune_reranking)),  # which `preparation` must wait for
        models=[model(name, seed) for name, seed in product(TRAINED, SEEDS)],
        grids=expand(GRID, model=STUDY.grids),
        timings=TIMINGS,
    output:
        SUMMARY,
    log:
        f"{LOGS}/summary.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "report", attempts=COSTS),
    params:
        settings=lambda _: json.dumps(described(STUDY)),
        preparation=lambda _: preparation(),
        refinement=lambda _: json.dumps(NAT.described(NAT_MODELS)),
    shell:
        job(
            "summary",
            "--settings {params.settings:q} --refinement {params.refinement:q} --preparation {params.preparation:q}"
            " --references {input.references:q} --inputs {input.inputs:q} --outside {input.outside:q} --cleaning {input.cleaning:q}"
            " --monolingual {input.monolingual:q} --tuned {input.tuned:q} --models {input.models:q}"
            " --grids {input.grids:q} --timings {input.timings:q} --overlaps {input.overlaps:q}"
            " --attempts {resources.attempts:q} --scores {input.scores:q} {input.passes:q} --summary {output:q}",
        )
