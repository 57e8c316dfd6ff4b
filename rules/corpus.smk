"""The user's files to clean text."""

from amortized_nmt.settings.words import WordLimits


rule download:
    """Fetch one file, or take it from corpus.folder, and check its checksum."""
    output:
        f"{WORK}/downloads/{{checksum}}/{{name}}",
    log:
        f"{LOGS}/download.{{name}}.{{checksum}}.log",
    conda:
        ENVIRONMENT
    localrule: True
    resources:
        **needs("small", "data"),
        # Not params: the checksum fixes the content, so another origin is no reason to rerun.
        url=lambda wildcards: DOWNLOADS[wildcards.checksum].url,
        local_copy=lambda wildcards: str(STUDY.corpus.local_path(DOWNLOADS[wildcards.checksum])),
    shell:
        job(
            "fetch",
            "--url {resources.url:q} --checksum {wildcards.checksum} --local-copy={resources.local_copy:q}"
            " --file {output:q}",
        )


if STUDY.corpus.synthetic:

    rule synthesize:
        """Generate the synthetic German-English corpus."""
        output:
            train=work_text("synthetic", "train"),
            valid=work_text("synthetic", "valid"),
            test=work_text("synthetic", "test"),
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


rule read_corpus:
    """Read a split's files, whatever their format, into a source and a target text."""
    input:
        lambda wildcards: raw_paths(CORPUS_PARTS[wildcards.given]),
    output:
        work_text("read", "{given}"),
    wildcard_constraints:
        given=one_of(CORPUS_PARTS),
    log:
        f"{LOGS}/read_corpus.{{given}}.log",
    conda:
        ENVIRONMENT
    resources:
        **needs("text", "data"),
    params:
        reading=lambda wildcards: reading_of(CORPUS_PARTS[wildcards.given]),
    shell:
        job("read_corpus", "--reading {params.reading:q} --texts {output:q}")


if FILTERS_WORDS:

    rule filter_words:
        """Drop training pairs that are too long or too unequal in words, before any are held out."""
        input:
            lambda _: given_text("train"),
        output:
            texts=work_text("words", "train"),
            counts=WORD_COUNTS,
        log:
            f"{LOGS}/filter_words.log",
        benchmark:
            f"{BENCHMARKS}/filter_words.tsv"
        conda:
            ENVIRONMENT
        resources:
            **needs("text", "data"),
        params:
            sides=lambda _: sides_of(given_text("train")),
            encoding=encoding_of(given_text("train")),
            limits=lambda _: WordLimits.of(STUDY).as_param(),
        shell:
            job(
                "filter_words",
                "--raw {input:q} --encoding {params.encoding:q} --limits {params.limits:q}"
                " --texts {output.texts:q} --counts {output.counts:q}",
            )


if DRAWN_SPLITS:

    rule hold_out:
        """Take the validation or test set that the corpus lacks out of its training pairs."""
        input:
            lambda _: undivided_text(),
        output:
            texts=[path for split in ["train", *DRAWN_SPLITS] for path in work_text("divided", split)],
            counts=HOLD_OUT_COUNTS,
        log:
            f"{LOGS}/hold_out.log",
        conda:
            ENVIRONMENT
        resources:
            **needs("text", "data"),
        params:
            sides=lambda _: sides_of(undivided_text()),
            encoding=encoding_of(undivided_text()),
            settings=lambda _: STUDY.corpus.hold_out.as_param(),
            splits=DRAWN_SPLITS,
        shell:
            job(
                "hold_out",
                "--raw {input:q} --encoding {params.encoding:q} --settings {params.settings:q}"
                " --splits {params.splits} --texts {output.texts:q} --counts {output.counts:q}",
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
        sides=lambda wildcards: sides_of(raw_text(wildcards.split)),
        encoding=lambda wildcards: encoding_of(raw_text(wildcards.split)),
    shell:
        job("held_out", "--raw {input:q} --encoding {params.encoding:q} --texts {output:q}")


rule filter_text:
    """Drop empty, held-out and repeated training pairs."""
    input:
        raw=lambda _: raw_text("train"),
        valid=text("valid"),
        tests=[path for split in ["test", *REMOVED_SETS] for path in text(split)],
        counts=[WORD_COUNTS] * FILTERS_WORDS + [HOLD_OUT_COUNTS] * bool(DRAWN_SPLITS),
    output:
        texts=work_text("filtered", "train"),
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
        sides=lambda _: sides_of(raw_text("train")),
        encoding=encoding_of(raw_text("train")),
        # Not False: Snakemake compares params as a set, and would miss the two switches changing places.
        remove_held_out=STUDY.cleaning.remove_held_out or "no",
        drop_duplicates=STUDY.cleaning.drop_duplicates,
    shell:
        job(
            "filter_text",
            "--raw {input.raw:q} --valid {input.valid:q} --tests {input.tests:q} --encoding {params.encoding:q}"
            " --remove-held-out {params.remove_held_out} --drop-duplicates {params.drop_duplicates}"
            " --earlier-counts {input.counts:q} --texts {output.texts:q} --counts {output.counts:q}",
        )


rule check_overlap:
    """Stop if a test set that joined the study later has sentences in the training data."""
    input:
        test=text("{split}"),
        train=rules.filter_text.output.texts,
        more_sources=[FILTERED_MONOLINGUAL] * bool(STUDY.corpus.monolingual),
        more_targets=[TARGET_MONOLINGUAL] * bool(STUDY.corpus.target_monolingual),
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
            " --more-sources {input.more_sources:q} --more-targets {input.more_targets:q}"
            " --record {resources.record:q} --counts {output:q}",
        )
