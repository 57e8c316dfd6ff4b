"""Tables, figures and the page."""


rule build_report:
    """Lay out the stored scores and sentences. This reads no model."""
    input:
        INTERVALS,
        COMPARISONS,
        SIMILARITY,
        LENGTHS,
        SENTENCES,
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
