"""Peak memory and stored size of one BSR shard job, at several shard lengths. Linux only."""

import argparse
import os
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from amortized_nmt.corpus.text import read_lines, write_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the models `forward` and `reverse`")
    parser.add_argument("sources", type=Path)
    parser.add_argument("--beam", type=int, default=50)
    parser.add_argument("--lengths", type=int, nargs="+", default=[1000, 3000, 10_000])
    options = parser.parse_args()
    print("sentences\tpeak MiB\tsentences/s\tstored bytes a candidate")
    for length in options.lengths:
        with tempfile.TemporaryDirectory() as scratch:
            shard, nbest = Path(scratch, "shard.txt"), Path(scratch, "shard.nbest")
            write_lines(shard, islice(cycle(read_lines(options.sources)), length))
            words = [
                *(sys.executable, "-m", "amortized_nmt.cli.job", "search", f"--log={scratch}/shard.log"),
                *("--models", str(options.models / "forward"), str(options.models / "reverse")),
                *(f"--sources={shard}", f"--beam={options.beam}", "--device=cpu"),
                *(f"--state={scratch}/state", f"--nbest={nbest}"),
            ]
            started = time.perf_counter()
            _, status, usage = os.wait4(os.posix_spawn(sys.executable, words, os.environ), 0)
            if status:
                sys.exit("the job failed")
            rate, size = (
                length / (time.perf_counter() - started),
                nbest.stat().st_size / length / options.beam,
            )
            print(f"{length}\t{usage.ru_maxrss / 1024:.0f}\t{rate:.1f}\t{size:.1f}")


if __name__ == "__main__":
    main()
