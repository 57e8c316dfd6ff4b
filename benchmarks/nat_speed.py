"""Time iterative refinement beside stock fairseq's, and beside greedy decoding, in fp32 on the processor."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import torch

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.models import Model
from amortized_nmt.process import prepare_process
from amortized_nmt.search.devices import device_name
from amortized_nmt.search.refinement import refine
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.tokens import Candidate, Tokens
from stock_fairseq import StockModel
from timing import best_size, seconds_for

Decoder = Callable[[list[Tokens], int], list[Candidate]]
"""(sources, batch size) -> outputs"""

PASSES = (1, 4, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the models `forward` and `nat`")
    parser.add_argument("sources", type=Path)
    for name, default in {
        "sentences": 500,
        "alone": 100,
        "length-beam": 1,
        "threads": 1,
        "repeats": 3,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.set_num_threads(options.threads)

    teacher, nat = (
        Model(options.models / "forward", "cpu"),
        Model(options.models / "nat", "cpu", any_kind=True),
    )
    stock, lengths = StockModel(nat.folder), options.length_beam
    lines = islice(filter(str.strip, read_lines(options.sources)), options.sentences)
    sources = nat.encode_sources(lines, str(options.sources))
    print(f"{len(sources)} sentences, {options.threads} threads, {device_name(torch.device('cpu'))}")

    def ours(passes: int, batch: list[Tokens], tokens: int) -> list[Candidate]:
        return [each.candidates[0] for each in refine(nat.network, batch, passes, lengths, tokens)]

    def theirs(passes: int, batch: list[Tokens], sentences: int) -> list[Candidate]:
        return stock.refine(batch, passes, lengths, sentences)

    decoders: dict[str, Decoder] = {"greedy": partial(greedy, teacher.network)}
    for passes in PASSES:
        decoders |= {
            f"ours at {passes}": partial(ours, passes),
            f"fairseq at {passes}": partial(theirs, passes),
        }
    for decode in decoders.values():
        decode(sources[:8], 64)  # warm up
    sizes = {
        name: best_size(partial(decode, sources), 32 if "fairseq" in name else 2**14)
        for name, decode in decoders.items()
    }
    rates: dict[str, list[float]] = {name: [] for name in decoders}
    latencies: dict[str, list[float]] = {name: [] for name in decoders}
    for _ in range(options.repeats):
        for name, decode in decoders.items():
            rates[name].append(len(sources) / seconds_for(partial(decode, sources, sizes[name])))
            latencies[name] += [
                seconds_for(partial(decode, [one], sizes[name])) for one in sources[: options.alone]
            ]
    print("decoder\tsentences/s: median (range)\tmedian ms for one sentence")
    for name, each in rates.items():
        spread, latency = f"({min(each):.0f} to {max(each):.0f})", 1000 * median(latencies[name])
        print(f"{name}\t{median(each):.0f} {spread}\t{latency:.1f}")
    for passes in PASSES:
        names = f"ours at {passes}", f"fairseq at {passes}"
        pairs = zip(*(decoders[name](sources, sizes[name]) for name in names), strict=True)
        same, ratio = (
            sum(a.tokens == b.tokens for a, b in pairs),
            median(rates[names[0]]) / median(rates[names[1]]),
        )
        print(f"at {passes}: {ratio:.2f} times as fast as fairseq; {same} of {len(sources)} are the same")


if __name__ == "__main__":
    main()
