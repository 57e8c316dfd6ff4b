"""Processor seconds and peak memory of one report, from synthetic stored files. Linux only."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import measure_job

SYSTEMS = ["greedy", "beam", "bsr", "kd", "kd_beam", "il", "q", "q_bsr", "kd_int8", "external_a"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sentences", type=int, default=7000)
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from stored_study import StoredStudy  # type: ignore[import-not-found]

    study = StoredStudy(SYSTEMS, options.seeds, options.sentences, learned=["bleurt", "comet"])
    with tempfile.TemporaryDirectory() as scratch:
        stored, page = study.write(Path(scratch)), Path(scratch, "report.html")
        seconds, peak = measure_job("report", Path(scratch, "log"), stored=stored, page=page)
        print("systems\tseeds\tsentences\tprocessor seconds\tpeak MiB\tpage, MB")
        sizes = f"{len(SYSTEMS)}\t{options.seeds}\t{options.sentences}"
        print(f"{sizes}\t{seconds:.1f}\t{peak:.0f}\t{page.stat().st_size / 1e6:.1f}")


if __name__ == "__main__":
    main()
