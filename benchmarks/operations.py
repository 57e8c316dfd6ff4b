"""How many operations a search needs, and how many this device can do. This needs torch alone."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.search import folding
from amortized_nmt.search.devices import DTYPES
from amortized_nmt.search.kernels import KERNELS, Kernels, PackedSublayer
from amortized_nmt.search.network import Network
from amortized_nmt.search.prefixes import Prefixes
from amortized_nmt.tokens import PAD
from timing import seconds_for


@contextmanager
def counting() -> Iterator[list[int]]:
    """Two for each weight that each real token meets. Not padding, shared work, zeros, attention or softmax.

    It errs a little low, since what is skipped in a decoder's padding comes off too.
    """
    counts: list[int] = []

    def inner(network: Network, stack: str) -> int:
        return 2 * network.width * sum(network.inner_sizes[stack])

    def encoder(network: Network, _: Tensor, real: Tensor) -> int:
        own = len(network.encoder_layers) * 4 * network.width**2 + inner(network, "encoder")
        return int(real.sum()) * (own + len(network.decoder_layers) * 2 * network.width**2)

    def decoder(network: Network, tokens: Tensor, *others: Any) -> int:
        real, square = (tokens != PAD).sum(dim=1), network.width**2
        each = real[others[3]] if len(others) > 3 else real  # those that share a target share their start
        whole = len(network.decoder_layers) * 6 * square + inner(network, "decoder")
        return int(each.sum()) * (whole - 4 * square) + int(real.sum()) * 4 * square

    def output(network: Network, states: Tensor, *_: Any) -> int:
        return len(states) * network.vocabulary_size * network.width

    def step(prefixes: Prefixes, _: int, endings: Tensor | None = None) -> int:
        network = prefixes.network
        if not network.kernels:
            return on_gpu(network, prefixes.scores.flatten())
        # A beam that skipped the output layer has no ending. Nor has an empty prefix, which did not skip it.
        if endings is None or not prefixes.length:
            return output(network, prefixes.scores.flatten())
        return output(network, endings[endings.isfinite()])

    def on_gpu(network: Network, states: Tensor, *_: Any) -> int:
        return output(network, states) if network.gpu else 0  # torch goes through `log_probabilities`

    def forced(network: Network, states: Tensor, *_: Any) -> int:
        return output(network, states) if network.kernels else on_gpu(network, states)

    def fold(*arguments: Any) -> int:
        keys_values: Tensor = arguments[-1]
        return keys_values.numel() * keys_values.shape[1] // 2

    def spared(_: Kernels, states: Tensor, each: list[PackedSublayer | None], heads: int) -> int:
        return -2 * states[0].numel() * sum(own.enter.inputs - own.enter.outputs for own in each if own)

    def counted(original: Callable[..., Any], weights: Callable[..., int]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            result = original(*arguments)
            counts.append(2 * weights(*arguments))
            return result

        return call

    methods: list[tuple[object, str, Callable[..., int]]] = [
        (Network, "keys_and_values", encoder),  # which follows the encoder, however that runs
        (Network, "decode", decoder),
        (Network, "log_probabilities", output),
        (Network, "scores_in_place", forced),
        (Network, "scores_and_rivals", on_gpu),
        (folding, "fold", fold),
        (Kernels, "folded_attention", spared),
        (Prefixes, "best_extensions", step),
    ]
    with ExitStack() as patches:
        for kind, name, weights in methods:
            patches.enter_context(mock.patch.object(kind, name, counted(getattr(kind, name), weights)))
        before = KERNELS.skipped_weights if KERNELS else 0
        yield counts
        counts.append(2 * (before - KERNELS.skipped_weights) if KERNELS else 0)


def _onednn_int8(size: int) -> Callable[[], object]:
    """With packed weights, and inputs that are quantised already."""
    inputs, weight = torch.randint(128, (2, size, size), dtype=torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(weight, [size, size])
    given = inputs.to(torch.uint8), 1.0, 0, packed, torch.ones(size), torch.zeros(size, dtype=torch.int64)
    return partial(torch.ops.onednn.qlinear_pointwise, *given, None, 1.0, 0, torch.float32, "none", [], "")


@torch.inference_mode()
def matmul_peak(precision: str, device: torch.device) -> float:
    """Operations a second: the best of several square products, by each library that has this precision."""
    rates = []
    for size in (256, 512, 1024) if device.type == "cpu" else (4096, 8192):
        left, right = torch.randn(2, size, size, device=device)
        runs: list[Callable[[], object]] = []
        if precision != "int8":
            runs += [partial(torch.mm, left.to(DTYPES[precision]), right.to(DTYPES[precision]))]
        if device.type == "cpu" and precision == "fp32":
            runs += [partial(functional.linear, left.to_mkldnn(), right.to_mkldnn())]
        if device.type == "cpu" and precision == "int8":
            runs += [_onednn_int8(size)]
        if device.type == "cpu" and KERNELS and precision in ("fp32", "int8"):
            runs += [partial(KERNELS.linear, left, KERNELS.pack(right, right[0], precision == "int8"))]
        rates += [2 * size**3 / min(seconds_for(run) for _ in range(5)) for run in runs]
    return max(rates)
