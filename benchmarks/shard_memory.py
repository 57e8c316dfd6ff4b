"""Peak memory and stored size of one BSR shard job, at several shard lengths. Linux only."""

import argparse
import tempfile
from itertools import cycle, islice
from pathlib import Path

from amortized_nmt.corpus.text import read_lines, write_lines
from timing import measure_job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the models `forward` and `reverse`")
    parser.add_argument("sources", type=Path)
    parser.add_argument("--beam", type=int, default=50)
    parser.add_argument("--lengths", type=int, nargs="+", default=[1000, 3000, 10_000])
    parser.add_argument("--batch-tokens", type=int)
    options = parser.parse_args()
    print("sentences\tpeak MiB\tsentences/s\tstored bytes a candidate")
    for length in options.lengths:
        with tempfile.TemporaryDirectory() as scratch:
            shard, nbest = Path(scratch, "shard.txt"), Path(scratch, "shard.nbest")
            write_lines(shard, islice(cycle(read_lines(options.sources)), length))
            models = [options.models / "forward", options.models / "reverse"]
            files = {"sources": shard, "state": Path(scratch, "state"), "nbest": nbest}
            search = {"beam": options.beam, "batch_tokens": options.batch_tokens, "device": "cpu"}
            seconds, peak = measure_job("search", Path(scratch, "log"), models=models, **search, **files)
            size = nbest.stat().st_size / length / options.beam
            print(f"{length}\t{peak:.0f}\t{length / seconds:.1f}\t{size:.1f}")


if __name__ == "__main__":
    main()
