"""Tables, the figure and the page."""


rule build_report:
    """Lay out the stored scores. This reads no model and no corpus text."""
    input:
        intervals=INTERVALS,
        grid=TUNING_GRID,
        summary=SUMMARY,
        passes=PASSES_SCORES if NAT_MODELS else [],
    output:
        page=REPORT,
        tables=[f"{RESULTS}/tables/{name}" for name in table_files(bool(NAT_MODELS))],
        figures=[f"{RESULTS}/figures/{name}" for name in figure_files(bool(NAT_MODELS))],
    log:
        f"{LOGS}/report.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "report"),
    shell:
        job(
            "report",
            "--intervals {input.intervals:q} --grid {input.grid:q} --summary {input.summary:q}"
            " --passes {input.passes:q} --tables {output.tables:q} --figures {output.figures:q} --page {output.page:q}",
        )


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
