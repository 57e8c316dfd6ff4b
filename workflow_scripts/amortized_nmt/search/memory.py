"""How much a batch may hold within a network's `spare_bytes`, at the worst that a search can do."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache

import torch

from amortized_nmt.errors import UserError
from amortized_nmt.process import peak_memory
from amortized_nmt.progress import log
from amortized_nmt.search.kernels import SHEET
from amortized_nmt.search.network import Network
from amortized_nmt.tokens import length_cap

_MIB = 2**20
_CANDIDATE_BYTES = 2000  # as Python's objects, in the lists of a search and of its scores
_LEAST_SPARE = 48 * _MIB
_STARTING_SPREAD_MB = 16  # a process's size after loading differs a little between runs
# In bf16 on a processor, oneDNN and torch each keep a kernel for every shape, which takes hundreds of MiB.
_SMALL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "1"}


def keep_within(networks: Sequence[Network], budget_mb: int, candidates: int) -> None:
    """Size their batches for the budget. Call it before their first product, when the caches are made."""
    os.environ.update(_SMALL_CACHES)
    spare = _spare_bytes(budget_mb, networks[0].device, candidates)
    for network in networks:
        network.spare_bytes = spare


def _spare_bytes(budget_mb: int, device: torch.device, candidates: int) -> float:
    """What a budget leaves for a batch, now that the models are loaded and if so many candidates are held."""
    if device.type == "cuda":
        used = torch.cuda.memory_reserved(device)
    else:
        used = peak_memory() + candidates * _CANDIDATE_BYTES
    if budget_mb < (least := math.ceil((used + 2 * _LEAST_SPARE) / _MIB)):
        raise UserError(
            f"a memory budget of {budget_mb:,} MiB is too small: with these models and "
            f"{candidates:,} candidates at a time, it must be at least {least + _STARTING_SPREAD_MB:,}"
        )
    return budget_mb * _MIB - used - _LEAST_SPARE


def _token_bytes(network: Network) -> tuple[int, int]:
    """Of one token's keys and values in all layers, and of its states on the way through one."""
    inner = max(network.inner_sizes["encoder"] + network.inner_sizes["decoder"])
    stored, passing = 2 * network.width * len(network.decoder_layers), inner + 8 * network.width
    return stored * network.dtype.itemsize, passing * network.dtype.itemsize


def _output_bytes(network: Network, beam: int) -> int:
    """What the output layer's blocks take, however small the batch, beyond what is always set aside."""
    if network.device.type != "cpu":
        return 0  # `output_block_rows` follows the budget there
    if network.kernels:
        rows = 2 * network.kernels.block_rows * torch.get_num_threads()
    else:
        rows = 4 * max(network.output_block_rows, beam)
    return max(0, 4 * rows * network.output.shape[1] - _LEAST_SPARE)


@cache  # once for each beam
def _warn_of_long_source(beam: int) -> None:
    log.warning(
        f"warning: with a beam of {beam:,}, one source alone may take more than the memory budget. "
        "To be sure of it, raise the budget, or use a narrower beam or shorter sources"
    )


def searches_that_fit(network: Network, beam: int) -> Callable[[int], float]:
    """From a source's padded length times the beam. No beams share a prefix, and all run to the cap."""
    stored, passing = _token_bytes(network)
    # Two matrices a layer, of at most half the width in columns, and one's padding.
    folded = stored * (network.width + SHEET) // 2 * network.folds(beam)
    spare = network.spare_bytes - _output_bytes(network, beam)

    def most(size: int) -> float:
        length = size // beam
        nodes = beam * (length_cap(length) + 4) + 32
        # Twice, since a tree is copied when it is compacted. Then a tree's masks.
        each = 2 * stored * (nodes + length) + passing * max(beam, length) + 8 * beam * nodes + folded
        if each > spare:
            _warn_of_long_source(beam)
        return spare / each

    return most


def tokens_that_fit(network: Network) -> float:
    """In scoring, which keeps the keys and values of both sides."""
    stored, passing = _token_bytes(network)
    return network.spare_bytes / (4 * stored + 2 * passing)
