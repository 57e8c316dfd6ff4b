"""Text of one language, for the pseudo-corpus and the language model."""

for side, (prefix, clean_text) in enumerate([("", FILTERED_MONOLINGUAL), ("target_", TARGET_MONOLINGUAL)]):
    if MONOLINGUAL_PARTS[side]:

        rule:
            """Drop the empty, held-out and repeated lines of monolingual text."""
            name:
                f"filter_{prefix}monolingual"
            input:
                raw=lambda _, side=side: raw_paths(MONOLINGUAL_PARTS[side]),
                valid=text("valid")[side],
                tests=[text(split)[side] for split in ["test", *REMOVED_SETS]],
            output:
                text=clean_text,
                counts=f"{WORK}/filtered/{prefix}monolingual.json",
            log:
                f"{LOGS}/filter_{prefix}monolingual.log",
            conda:
                ENVIRONMENT
            resources:
                **needs("text", "data", side=str(side)),
            params:
                reading=lambda _, side=side: reading_of(MONOLINGUAL_PARTS[side]),
                drop_duplicates=STUDY.cleaning.drop_duplicates,
            shell:
                job(
                    "filter_monolingual",
                    "--reading {params.reading:q} --side {resources.side} --valid {input.valid:q} --tests {input.tests:q}"
                    " --drop-duplicates {params.drop_duplicates} --text {output.text:q} --counts {output.counts:q}",
                )
