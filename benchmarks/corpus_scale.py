"""Time and peak memory of preparing, scattering and gathering, at several sizes of synthetic corpus."""

import argparse
import random
import tempfile
from itertools import cycle, islice
from pathlib import Path

from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.corpus.synthetic.splits import write_corpus
from amortized_nmt.corpus.text import count_lines, read_lines
from amortized_nmt.settings.corpus import Synthetic
from amortized_nmt.stored.nbest import NbestHeader, pack_chunk, write_nbest
from amortized_nmt.stored.tuned import Tuned, write_tuned
from amortized_nmt.tokens import Candidate
from timing import measure_job

SHARDS, BEAM = 512, 50


def stand_in_shards(folder: Path, subwords: Path, targets: Path, total: int) -> list[Path]:
    """N-best lists of the real size, made of references with random scores. One file serves for many."""
    vocabulary, draws, size = Vocabulary(subwords), random.Random(0), -(-total // SHARDS)
    pool = cycle([vocabulary.encode(line) for line in islice(read_lines(targets), 5000)])
    lists = [
        [Candidate(next(pool), -draws.random(), -draws.random()) for _ in range(BEAM)] for _ in range(1000)
    ]
    sizes = [min(size, total - start) for start in range(0, total, size)]
    for count in set(sizes):
        chunks = (pack_chunk(lists[: count - start]) for start in range(0, count, len(lists)))
        write_nbest(folder / f"{count}.nbest", NbestHeader(count, BEAM, "fp32", vocabulary.checksum), chunks)
    return [folder / f"{count}.nbest" for count in sizes]


def measure(folder: Path, pairs: int) -> None:
    def run(job: str, **arguments: object) -> None:
        seconds, peak = measure_job(job, folder / f"{job}.log", **arguments)
        print(f"{pairs}\t{job}\t{seconds:.1f}\t{peak:.0f}", flush=True)

    raw, valid, test, filtered, clean = (
        [folder / f"{name}.{language}" for language in ("de", "en")]
        for name in ("raw", "valid", "test", "filtered", "clean")
    )
    subwords, counts, tuned = folder / "subwords.model", folder / "counts.json", folder / "tuned.json"
    write_corpus(Synthetic(train=pairs), raw, valid, test)
    switches = {"remove_held_out": True, "drop_duplicates": True}
    run(
        "filter_text",
        raw=raw,
        valid=valid,
        tests=test,
        encoding="utf-8",
        **switches,
        texts=filtered,
        counts=counts,
    )
    run("subwords", texts=filtered, settings="{}", model=subwords)
    limits = {"subwords": subwords, "max_length": 250}
    run(
        "filter_lengths",
        filtered=filtered,
        earlier_counts=counts,
        **limits,
        max_length_ratio=None,
        texts=clean,
        counts=counts,
    )
    run("binarize", texts=clean, languages=["de", "en"], **limits, data=folder / "binary")
    run("scatter", sources=clean[0], subwords=subwords, shards=[folder / f"shard{n}" for n in range(SHARDS)])
    shards = stand_in_shards(folder, subwords, clean[1], count_lines(clean[0]))
    write_tuned(tuned, Tuned(gamma=0.5, beam=BEAM, valid_bleu=0))
    run("gather", nbest=shards, sources=clean[0], subwords=subwords, tuned=tuned, text=folder / "bsr.txt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    print("pairs\tjob\tprocessor seconds\tpeak MiB")
    for pairs in parser.parse_args().pairs:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), pairs)


if __name__ == "__main__":
    main()
