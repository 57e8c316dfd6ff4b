"""The user's files, as the inputs and params of corpus.smk.

Training pairs pass read_corpus, filter_words and hold_out only where the settings call for them.
"""

from amortized_nmt.settings.corpus_files import CorpusFile, Reading, as_file

CORPUS_PARTS, DRAWN_SPLITS = STUDY.corpus.parts, STUDY.corpus.drawn_splits
DOWNLOADS = {file.checksum: file for _, file in STUDY.corpus.keyed_files() if file.url}
FILTERS_WORDS = bool(STUDY.cleaning.max_words or STUDY.cleaning.max_word_ratio)
MONOLINGUAL_PARTS = [
    [[as_file(file)] for file in files] for files in (STUDY.corpus.monolingual, STUDY.corpus.target_monolingual)
]

WORD_COUNTS, HOLD_OUT_COUNTS = f"{WORK}/words/counts.json", f"{WORK}/divided/counts.json"


def work_text(step, split):
    return [f"{WORK}/{step}/{split}.{language}" for language in LANGUAGES]


def raw_path(file):
    if file.url:
        return f"{WORK}/downloads/{file.checksum}/{file.file_name}"
    path = str(STUDY.corpus.local_path(file))
    # A job would take a leading dash for an option.
    return os.path.abspath(path) if path.startswith("-") else path


def raw_paths(parts):
    return list(dict.fromkeys(raw_path(file) for part in parts for file in part))


def reading_of(parts):
    """One param with every path and option in order, since Snakemake compares params and inputs as sets."""
    located = [[CorpusFile(path=raw_path(file), **file.options) for file in part] for part in parts]
    return Reading(source=SOURCE, target=TARGET, encoding=STUDY.corpus.encoding, parts=located).as_param()


def is_two_plain_files(split):
    """Later steps read these where they are, with no copy."""
    first, *others = CORPUS_PARTS.get(split, [[]])
    return len(first) == 2 and not others and not any(file.options or file.is_archive for file in first)


def given_text(split):
    if is_two_plain_files(split):
        return list(map(raw_path, CORPUS_PARTS[split][0]))
    return work_text("read" if split in CORPUS_PARTS else "synthetic", split)


def undivided_text():
    return work_text("words", "train") if FILTERS_WORDS else given_text("train")


def raw_text(split):
    """What the rules held_out and filter_text start from."""
    if DRAWN_SPLITS and split in ["train", *DRAWN_SPLITS]:
        return work_text("divided", split)
    return undivided_text() if split == "train" else given_text(split)


def sides_of(paths):
    """A param, because Snakemake compares inputs as a set and would miss two files changing places."""
    return list(zip(LANGUAGES, paths))


def encoding_of(paths):
    return STUDY.corpus.encoding if paths[0] in corpus_files() else "utf-8"


def corpus_files():
    """Every file that the corpus is read from, for the report's checksums."""
    return raw_paths([file] for _, file in STUDY.corpus.keyed_files())
