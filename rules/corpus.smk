"""Raw text to a clean corpus, its subwords and fairseq's binary format."""

DOWNLOADS = {
    file.sha256: file for pair in STUDY.corpus.files.values() for file in pair if isinstance(file, Download)
}
CLEANING_COUNTS = f"{RESULTS}/corpus/cleaning.json"


def synthetic_text(split):
    return [f"{WORK}/synthetic/{split}.{language}" for language in LANGUAGES]


def raw_path(file):
    if isinstance(file, Download):
        return f"{WORK}/downloads/{file.sha256}/{file.name}"
    path = str(STUDY.corpus.local_path(file))
    # A job would take a leading dash for an option.
    return os.path.abspath(path) if path.startswith("-") else path


def raw_text(split):
    return list(map(raw_path, STUDY.corpus.files[split])) if split in STUDY.corpus.files else synthetic_text(split)


def sides_of(split):
    """A param, because Snakemake compares inputs as a set and would miss two files changing places."""
    return list(zip(LANGUAGES, raw_text(split)))


def encoding_of(split):
    return STUDY.corpus.encoding if split in STUDY.corpus.files else "utf-8"


rule download:
    """Fetch one file, or take it from corpus.folder, and check its checksum."""
    output:
        f"{WORK}/downloads/{{sha256}}/{{name}}",
    log:
        f"{LOGS}/download.{{name}}.{{sha256}}.log",
    resources:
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
        tests=[path for split in TEST_SETS for path in text(split)],
    output:
        texts=[f"{WORK}/filtered/train.{language}" for language in LANGUAGES],
        counts=f"{WORK}/filtered/counts.json",
    log:
        f"{LOGS}/filter_text.log",
    benchmark:
        f"{BENCHMARKS}/filter_text.tsv"
    params:
        sides=lambda _: sides_of("train"),
        encoding=encoding_of("train"),
        remove_held_out=STUDY.cleaning.remove_held_out,
        drop_duplicates=STUDY.cleaning.drop_duplicates,
    shell:
        job(
            "filter_text",
            "--raw {input.raw:q} --valid {input.valid:q} --tests {input.tests:q} --encoding {params.encoding:q}"
            " --remove-held-out {params.remove_held_out} --drop-duplicates {params.drop_duplicates}"
            " --texts {output.texts:q} --counts {output.counts:q}",
        )


rule subwords:
    """Learn one SentencePiece vocabulary for both languages."""
    input:
        rules.filter_text.output.texts,
    output:
        SUBWORDS,
    log:
        f"{LOGS}/subwords.log",
    benchmark:
        f"{BENCHMARKS}/subwords.tsv"
    params:
        settings=lambda _: STUDY.subwords.as_param(),
    shell:
        job("subwords", "--texts {input:q} --settings {params.settings:q} --model {output:q}")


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
        directory(f"{WORK}/binary/corpus"),
    log:
        f"{LOGS}/binarize.log",
    benchmark:
        f"{BENCHMARKS}/binarize.tsv"
    params:
        languages=LANGUAGES,
        max_length=STUDY.cleaning.max_length,
    shell:
        job(
            "binarize",
            "--texts {input.texts:q} --languages {params.languages} --subwords {input.subwords:q}"
            " --max-length {params.max_length} --data {output:q}",
        )
