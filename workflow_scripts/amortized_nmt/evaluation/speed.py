"""Sentences a second from raw text to raw text, at the best power-of-two batch size."""

import time
from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path

import torch

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.search.batching import default_batch_tokens
from amortized_nmt.search.devices import device_name
from amortized_nmt.search.scoring import SHARE_OF_SEARCH_BATCH
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.tokens import best_candidate
from amortized_nmt.translator import Translator

_SHORTEST_TIMING = 0.5  # seconds; a quicker pass is repeated
_REAL_GAIN = 1.02  # a smaller one is noise


def measure_speed(
    models: list[Path],
    sources: Path,
    beam: int,
    sentences: int,
    timed_threads: int,
    timing: Path,
    precision: str = "fp32",
    device: str = "auto",
    passes: int | None = None,
) -> None:
    """Loading the models is not timed. The reported pass is a fresh one, not the luckiest of the sweep."""
    torch.set_num_threads(timed_threads)
    translator = Translator(models, beam, device, precision, passes=passes)
    model = translator.forward
    lines = list(islice(filter(str.strip, read_lines(sources)), sentences))
    # Cut long lines now, so that their warnings are not written while the clock runs.
    encoded = model.encode_sources(lines, f"a sample of {sources}")
    lines = list(map(model.vocabulary.decode, encoded))
    gamma = 1.0 if translator.reverse else None  # every γ costs the same

    def rate(batch_tokens: int) -> float:
        translator.batch_tokens = batch_tokens
        started, done = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < _SHORTEST_TIMING or not done:
            lists = translator.search(lines, str(sources))
            done += len([translator.text_of(best_candidate(candidates, gamma)) for candidates in lists])
        return done / seconds

    translator.search(lines[:32], str(sources))  # warm up
    whole_sample = len(encoded) * (max(map(len, encoded)) + 1) * beam  # padded tokens
    whole_sample *= SHARE_OF_SEARCH_BATCH if passes else 1
    batch_tokens = best_power_of_two(rate, default_batch_tokens(model.network.device), whole_sample)
    measured = {
        "sentences_per_second": rate(batch_tokens),
        "sentences": len(lines),
        "batch_tokens": batch_tokens,
        "beam": beam,
        "passes": passes,
        "precision": model.precision,
        "device": device_name(model.network.device),
        "kernels": model.network.kernels is not None,
        "threads": timed_threads,
    }
    write_json(timing, measured)


def best_power_of_two(rate: Callable[[int], float], start: int, whole_sample: int) -> int:
    """Halve or double `start` for as long as the rate rises. Past `whole_sample` the rate is flat."""
    measured, best = cache(rate), min(start, 2 ** (whole_sample - 1).bit_length())
    while best > 1 and measured(best // 2) > _REAL_GAIN * measured(best):
        best //= 2
    while measured(best * 2) > _REAL_GAIN * measured(best):
        best *= 2
    return best
