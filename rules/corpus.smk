"""The user's files to clean text."""


rule download:
    """Fetch one file, or take it from corpus.folder, and check its checksum."""
    output:
        f"{WORK}/downloads/{{sha256}}/{{name}}",
    log:
        f"{LOGS}/download.{{name}}.{{sha256}}.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "data"),
        # Not params: the checksum fixes the content, so another origin is no reason to rerun.
        url=lambda wildcards: DOWNLOADS[wildcards.sha256].url,
        local_copy=lambda wildcards: str(STUDY.corpus.local_path(DOWNLOADS[wildcards.sha256])),
    shell:
        job(
            "fetch",
            "--url {resources.url:q} --sha256 {wildcards.sha256} --local-copy={resources.local_copy:q}"
            " --file {output:q}",
        )


if STUDY.corpus.synthetic:

    rule synthesize:
        """Generate the synthetic German-English corpus."""
        output:
            train=synthetic_text("train"),
            valid=synthetic_text("valid"),
            test=synthetic_text("test"),
        log:
            f"{LOGS}/synthesize.log",
        conda:
            ENVIRONMENT
        resources:
            **needs("text", "data"),
        params:
            settings=lambda _: STUDY.corpus.synthetic.as_param(),
        shell:
            job(
                "synthesize",
                "--settings {params.settings:q} --train {output.train:q} --valid {output.valid:q}"
                " --test {output.test:q}",
            )


rule held_out:
    """Check a validation or test set and store it as clean text, line for line."""
    input:
        lambda wildcards: raw_text(wildcards.split),
    output:
        text("{split}"),
    log:
        f"{LOGS}/held_out.{{split}}.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "data"),
    params:
        sides=lambda wildcards: sides_of(wildcards.split),
        encoding=lambda wildcards: encoding_of(wildcards.split),
    shell:
        job("held_out", "--raw {input:q} --encoding {params.encoding:q} --texts {output:q}")


rule filter_text:
    """Drop empty, held-out and repeated training pairs."""
    input:
        raw=lambda _: raw_text("train"),
        valid=text("valid"),
        tests=[path for split in ["test", *REMOVED_SETS] for path in text(split)],
    output:
        texts=[f"{WORK}/filtered/train.{language}" for language in LANGUAGES],
        counts=f"{WORK}/filtered/counts.json",
    log:
        f"{LOGS}/filter_text.log",
    benchmark:
        f"{BENCHMARKS}/filter_text.tsv"
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data"),
    params:
        sides=lambda _: sides_of("train"),
        encoding=encoding_of("train"),
        # Not False: Snakemake compares params as a set, and would miss the two switches changing places.
        remove_held_out=STUDY.cleaning.remove_held_out or "no",
        drop_duplicates=STUDY.cleaning.drop_duplicates,
    shell:
        job(
            "filter_text",
            "--raw {input.raw:q} --valid {input.valid:q} --tests {input.tests:q} --encoding {params.encoding:q}"
            " --remove-held-out {params.remove_held_out} --drop-duplicates {params.drop_duplicates}"
            " --texts {output.texts:q} --counts {output.counts:q}",
        )


rule check_overlap:
    """Stop if a test set that joined the study later has sentences in the training data."""
    input:
        test=text("{split}"),
        train=rules.filter_text.output.texts,
    output:
        OVERLAP,
    log:
        f"{LOGS}/overlap.{{split}}.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data", record=str(REMOVED_SETS_RECORD)),
    params:
        allowed=lambda wildcards: wildcards.split in STUDY.corpus.allow_overlap or not STUDY.cleaning.remove_held_out,
    shell:
        job(
            "check_overlap",
            "--name {wildcards.split} --test {input.test:q} --train {input.train:q} --allowed {params.allowed}"
            " --record {resources.record:q} --counts {output:q}",
        )
