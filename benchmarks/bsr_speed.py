"""Time BSR beside stock fairseq: the same weights, sentences and threads, in fp32 on the processor."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import torch
from torch.nn import functional

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.models import Model
from amortized_nmt.process import prepare_process
from amortized_nmt.search.devices import device_name
from amortized_nmt.search.kernels import KERNELS
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.tokens import Candidate, Tokens, best_candidate
from stock_fairseq import StockModel
from timing import best_size, seconds_for

Lists = list[list[Candidate]]


def with_reverse_scores(reverse: StockModel, sources: list[Tokens], lists: Lists, batch: int) -> Lists:
    pairs = [(each.tokens, source) for source, found in zip(sources, lists, strict=True) for each in found]
    scores = iter(reverse.score([pair[0] for pair in pairs], [pair[1] for pair in pairs], batch))
    return [[each._replace(reverse=next(scores)) for each in found] for found in lists]


@torch.inference_mode()
def matmul_peak() -> float:
    """GFLOP a second: the best of several square products, by torch's two libraries and by our kernel."""
    rates = []
    for size in (256, 512, 1024, 2048):
        left, right = torch.randn(2, size, size)
        runs: list[Callable[[], object]] = [partial(torch.mm, left, right)]
        runs += [partial(functional.linear, left.to_mkldnn(), right.to_mkldnn())]
        runs += [partial(KERNELS.linear, left, KERNELS.pack(right, right[0]))] if KERNELS else []
        rates += [2 * size**3 / min(seconds_for(run) for _ in range(5)) / 1e9 for run in runs]
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with the models `forward` and `reverse`")
    parser.add_argument("sources", type=Path)
    for name, default in {"sentences": 200, "beam": 50, "threads": 1, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--gamma", type=float, default=0.9)
    options = parser.parse_args()
    prepare_process(options.threads)  # its allocator settings serve both sides
    torch.set_num_threads(options.threads)

    forward = Model(options.models / "forward", "cpu")
    reverse = forward.open_reverse(options.models / "reverse")
    stock_forward, stock_reverse = StockModel(forward.folder), StockModel(reverse.folder)
    lines = islice(filter(str.strip, read_lines(options.sources)), options.sentences)
    sources, beam = forward.encode_sources(lines, str(options.sources)), options.beam
    print(
        f"{len(sources)} sentences, b = {beam}, {options.threads} threads, {device_name(torch.device('cpu'))}"
    )
    print(
        f"matrix-multiply peak: {matmul_peak():.0f} GFLOP/s; compiled kernels: {'yes' if KERNELS else 'no'}"
    )

    def ours(batch_tokens: int) -> Lists:
        return nbest_lists(forward.network, reverse.network, sources, beam, batch_tokens)

    # fairseq gets a batch size for each of its two stages.
    generating = best_size("fairseq search, sentences", lambda n: stock_forward.generate(sources, beam, n), 8)
    stock_lists = stock_forward.generate(sources, beam, generating)
    scoring = best_size(
        "fairseq scoring, sentences",
        lambda n: with_reverse_scores(stock_reverse, sources, stock_lists, n),
        64,
    )
    batch_tokens = best_size("ours, tokens", ours, 2**14)

    def stock() -> Lists:
        return with_reverse_scores(
            stock_reverse, sources, stock_forward.generate(sources, beam, generating), scoring
        )

    systems = {"stock fairseq": stock, "amortized-nmt": lambda: ours(batch_tokens)}
    rates: dict[str, list[float]] = {name: [] for name in systems}
    winners = {}
    for _ in range(options.repeats):
        for name, run in systems.items():
            started = time.perf_counter()
            winners[name] = [best_candidate(found, options.gamma) for found in run()]
            rates[name].append(len(sources) / (time.perf_counter() - started))
    for name, each in rates.items():
        reward = sum(winner.reward(options.gamma) for winner in winners[name]) / len(sources)
        print(f"{name}: {median(each):.1f}/s ({min(each):.1f} to {max(each):.1f}), reward {reward:.4f}")
    same = sum(left.tokens == right.tokens for left, right in zip(*winners.values(), strict=True))
    ratio = median(rates["amortized-nmt"]) / median(rates["stock fairseq"])
    print(f"{ratio:.2f} times as fast; {same} of {len(sources)} translations are the same")


if __name__ == "__main__":
    main()
