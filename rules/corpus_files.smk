"""The user's files, as the inputs and params of corpus.smk."""

from amortized_nmt.settings.corpus import Download

DOWNLOADS = {
    file.sha256: file for pair in STUDY.corpus.files.values() for file in pair if isinstance(file, Download)
}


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


def corpus_files():
    """Every file that the corpus is read from, for the report's checksums."""
    return list(dict.fromkeys(path for split in STUDY.corpus.files for path in raw_text(split)))
