"""Tables, figures and the page."""


rule summary:
    """Collect what the report says about the corpus, the models and the timings."""
    input:
        references=REFERENCES,
        cleaning=CLEANING_COUNTS,
        overlaps=OVERLAPS,
        scores=[INTERVALS, TUNING_GRID, *PASSES_SCORES * bool(NAT_MODELS)],
        tuned=TUNED,
        models=[model(name, seed) for name, seed in product(TRAINED, SEEDS)],
        grids=expand(GRID, model=[name for name in TRAINED if len(POINTS.get(name, [])) > 1]),
        timings=timings,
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
        study=STUDY.study,
        languages=LANGUAGES,
        synthetic=STUDY.corpus.synthetic is not None,
        systems=STUDY.systems,
        seeds=SEEDS,
        splits=SPLITS,
        samples=STUDY.evaluation.bootstrap_samples,
        refinement=lambda _: json.dumps(NAT.described(NAT_MODELS)),
    shell:
        job(
            "summary",
            "--study {params.study} --languages {params.languages} --synthetic {params.synthetic}"
            " --systems {params.systems} --seeds {params.seeds} --splits {params.splits}"
            " --samples {params.samples} --references {input.references:q} --cleaning {input.cleaning:q}"
            " --tuned {input.tuned:q} --models {input.models:q} --grids {input.grids:q}"
            " --timings {input.timings:q} --refinement {params.refinement:q} --summary {output:q}"
            " --overlaps {input.overlaps:q} --attempts {resources.attempts:q} --scores {input.scores:q}",
        )


rule build_report:
    """Lay out the stored scores and sentences. This reads no model."""
    input:
        INTERVALS,
        TUNING_GRID,
        SUMMARY,
        PASSES_SCORES if NAT_MODELS else [],
    output:
        page=report(REPORT, caption="captions/page.rst", category="Decision"),
        tables=[f"{RESULTS}/tables/{name}" for name in table_files(bool(NAT_MODELS))],
        figures=[f"{RESULTS}/figures/{name}" for name in figure_files(bool(NAT_MODELS))],
        gallery=report(
            directory(f"{WORK}/gallery"),
            patterns=["items/{section}/{item}"],
            caption="captions/item.rst",
            category="{section}",
        ),
    log:
        f"{LOGS}/report.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "report"),
    shell:
        job("report", "--stored {input:q} --page {output.page:q} --gallery {output.gallery:q}")


rule show:
    """Print the main table and where the report is."""
    input:
        table=MAIN_TABLE,
        page=REPORT,
    log:
        f"{LOGS}/show.log",
    conda:
        ENVIRONMENT
    localrule: True
    shell:
        "cat {input.table:q}; printf '\\nThe report is %s\\n' \"$(realpath -s {input.page:q})\""
