"""The vocabulary, the cleaning that counts its subwords, and fairseq's binary format."""


if STUDY.teachers:

    rule adopt_vocabulary:
        """Check that the given teachers are a pair, and take their vocabulary."""
        input:
            forward=given_files("forward"),
            reversed=given_files("reverse"),
        output:
            SUBWORDS,
        log:
            f"{LOGS}/subwords.log",
        conda:
            ENVIRONMENT
        resources:
            **needs("text", "data"),
        shell:
            job("adopt_vocabulary", "--forward {input.forward:q} --reverse {input.reversed:q} --subwords {output:q}")

else:

    rule subwords:
        """Learn one subword model for both languages."""
        input:
            rules.filter_text.output.texts,
        output:
            SUBWORDS,
        log:
            f"{LOGS}/subwords.log",
        benchmark:
            f"{BENCHMARKS}/subwords.tsv"
        conda:
            ENVIRONMENT
        resources:
            **needs("text", "data"),
        params:
            settings=lambda _: STUDY.subwords.as_param(),
        shell:
            job("subwords", "--texts {input:q} --settings {params.settings:q} --model {output:q}", f" --languages {SOURCE} {TARGET}")


rule filter_lengths:
    """Drop training pairs that are too long or too unequal, in subwords."""
    input:
        texts=rules.filter_text.output.texts,
        counts=rules.filter_text.output.counts,
        subwords=SUBWORDS,
    output:
        texts=text("train"),
        counts=CLEANING_COUNTS,
    log:
        f"{LOGS}/filter_lengths.log",
    benchmark:
        f"{BENCHMARKS}/filter_lengths.tsv"
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data"),
    params:
        max_length=STUDY.cleaning.max_length,
        max_length_ratio=STUDY.cleaning.max_length_ratio,
    shell:
        job(
            "filter_lengths",
            "--filtered {input.texts:q} --earlier-counts {input.counts:q} --subwords {input.subwords:q}"
            " --max-length {params.max_length} --max-length-ratio {params.max_length_ratio}"
            " --texts {output.texts:q} --counts {output.counts:q}",
        )


rule binarize:
    """Write the training pairs in fairseq's binary format."""
    input:
        texts=text("train"),
        subwords=SUBWORDS,
    output:
        directory(BINARY),
    log:
        f"{LOGS}/binarize.log",
    benchmark:
        f"{BENCHMARKS}/binarize.tsv"
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data"),
    params:
        languages=LANGUAGES,
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "binarize",
            "--texts {input.texts:q} --languages {params.languages} --subwords {input.subwords:q}"
            " --max-length {params.max_length} --data {output:q}",
        )


rule monolingual_lengths:
    """Drop monolingual sources that are too long."""
    input:
        filtered=FILTERED_MONOLINGUAL,
        counts=f"{WORK}/filtered/monolingual.json",
        subwords=SUBWORDS,
    output:
        text=MONOLINGUAL,
        counts=MONOLINGUAL_COUNTS,
    log:
        f"{LOGS}/monolingual_lengths.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data"),
    params:
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "monolingual_lengths",
            "--filtered {input.filtered:q} --earlier-counts {input.counts:q} --subwords {input.subwords:q}"
            " --max-length {params.max_length} --text {output.text:q} --counts {output.counts:q}",
        )
