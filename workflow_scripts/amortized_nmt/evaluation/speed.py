"""Sentences a second from raw text to raw text, at the best power-of-two batch size."""

import time
from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, TypeAdapter

from amortized_nmt.corpus.text import read_lines
from amortized_nmt.models import Model
from amortized_nmt.progress import log
from amortized_nmt.search.batching import default_batch_tokens
from amortized_nmt.search.devices import device_name
from amortized_nmt.search.scoring import SHARE_OF_SEARCH_BATCH
from amortized_nmt.stored.atomic import write_json
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.tokens import best_candidate
from amortized_nmt.translator import Translator

_SHORTEST_TIMING = 0.5  # seconds; a quicker pass is repeated
_REAL_GAIN = 1.02  # a smaller one is noise


class Decoder(BaseModel):
    """How a system decodes. `{seed}` stands for the seed in its models' paths."""

    models: list[str]
    beam: int | None  # None is the tuned one
    passes: int | None = None


def measure_speeds(
    decoders: str,
    seeds: list[int],
    sources: Path,
    tuned: list[Path],
    sentences: int,
    timed_threads: int,
    timings: Path,
    precision: str = "fp32",
    device: str = "auto",
) -> None:
    """`decoders` is JSON, by system. One job times them all, so that all meet the same device."""
    torch.set_num_threads(timed_threads)
    lines, measured = list(islice(filter(str.strip, read_lines(sources)), sentences)), []
    for system, decoder in TypeAdapter(dict[str, Decoder]).validate_json(decoders).items():
        batch_tokens = None  # seeds share an architecture, and so their best batch size
        for seed in seeds:
            models = [Path(path.format(seed=seed)) for path in decoder.models]
            beam, gamma = decoder.beam or 1, None
            if decoder.beam is None:
                choice = read_tuned(tuned[0])
                # A language model without weight would not be run.
                beam, gamma, models = choice.beam, choice.gamma, models[: 3 if choice.lm_weight else 2]
            timing = _time(
                Translator(models, beam, device, precision, passes=decoder.passes), lines, gamma, batch_tokens
            )
            batch_tokens = timing["batch_tokens"]
            measured.append({"system": system, "seed": seed, **timing, "threads": timed_threads})
            log.info(f"{system}, seed {seed}: {timing['sentences_per_second']:,.1f} sentences a second")
    write_json(timings, measured)


def _time(
    translator: Translator, lines: list[str], gamma: float | None, batch_tokens: int | None
) -> dict[str, Any]:
    """Loading the models is not timed. The reported pass is a fresh one, not the luckiest of the sweep."""
    model, name = translator.forward, "the timed sample"
    # Cut long lines now, so that their warnings are not written while the clock runs.
    encoded, longest = model.encode_sources(lines, name), model.description.max_length
    lines = [
        line if len(tokens) < longest else model.source_vocabulary.decode(tokens)
        for line, tokens in zip(lines, encoded, strict=True)
    ]

    def rate(batch_tokens: int) -> float:
        translator.batch_tokens = batch_tokens
        started, done = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < _SHORTEST_TIMING or not done:
            lists = translator.search(lines, name, gamma=gamma)
            done += len([translator.text_of(best_candidate(candidates, gamma)) for candidates in lists])
        return done / seconds

    translator.search(lines[:32], name)  # warm up
    whole_sample = len(encoded) * (max(map(len, encoded)) + 1) * translator.beam  # padded tokens
    whole_sample *= SHARE_OF_SEARCH_BATCH if translator.passes else 1
    batch_tokens = batch_tokens or best_power_of_two(rate, default_batch_tokens(model.device), whole_sample)
    return {
        "sentences_per_second": rate(batch_tokens),
        "sentences": len(lines),
        "batch_tokens": batch_tokens,
        "beam": translator.beam,
        "passes": translator.passes,
        "precision": model.precision,
        "device": device_name(model.device),
        "on_gpu": model.device.type == "cuda",
        "kernels": model.network.has_kernels if isinstance(model, Model) else None,
    }


def best_power_of_two(rate: Callable[[int], float], start: int, whole_sample: int) -> int:
    """Halve or double `start` for as long as the rate rises. Past `whole_sample` the rate is flat."""
    measured, best = cache(rate), min(start, 2 ** (whole_sample - 1).bit_length())
    while best > 1 and measured(best // 2) > _REAL_GAIN * measured(best):
        best //= 2
    while measured(best * 2) > _REAL_GAIN * measured(best):
        best *= 2
    return best
