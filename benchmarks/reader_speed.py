"""Time and peak memory of reading a large synthetic TSV and TMX file."""

import argparse
import random
import tempfile
from itertools import cycle
from pathlib import Path

from amortized_nmt.corpus.synthetic.grammar import Grammar
from amortized_nmt.settings.corpus_files import CorpusFile, Reading
from timing import measure_job

_VARIANT = '  <tuv xml:lang="{}"><seg>{{}}</seg></tuv>\n'
# Of each format: its beginning, a record, and its end.
FORMS = {
    "tsv": ("de\ten\n", "{}\t{}\n", ""),
    "tmx": (
        '<?xml version="1.0" encoding="UTF-8"?>\n<tmx version="1.4"><header/><body>\n',
        f"<tu>\n{_VARIANT.format('de')}{_VARIANT.format('en')}</tu>\n",
        "</body></tmx>\n",
    ),
}


def write_sample(path: Path, size: int) -> int:
    """Returns the number of pairs."""
    beginning, record, end = FORMS[path.suffix[1:]]
    grammar, pairs = Grammar(random.Random(1), 0), 0
    records = cycle([record.format(*grammar.sentence()).encode() for _ in range(10_000)])
    with path.open("wb") as file:
        written = file.write(beginning.encode())
        while written < size:
            written += file.write(next(records))
            pairs += 1
        file.write(end.encode())
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * 10**6
    print("format\tpairs\tprocessor seconds\tpeak MiB")
    for form in FORMS:
        with tempfile.TemporaryDirectory() as scratch:
            sample, texts = Path(scratch, f"corpus.{form}"), [Path(scratch, side) for side in ("de", "en")]
            pairs = write_sample(sample, size)
            reading = Reading(source="de", target="en", parts=[[CorpusFile(path=str(sample))]])
            seconds, peak = measure_job(
                "read_corpus", Path(scratch, "log"), reading=reading.as_param(), texts=texts
            )
            print(f"{form}\t{pairs}\t{seconds:.1f}\t{peak:.0f}", flush=True)


if __name__ == "__main__":
    main()
