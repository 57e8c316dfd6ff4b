"""How much a batch may hold within a network's `spare_bytes`, at the worst that a search can do."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache

import torch

from amortized_nmt.errors import UserError
from amortized_nmt.process import peak_memory
from amortized_nmt.progress import log
from amortized_nmt.search import folding
from amortized_nmt.search.kernels import SHEET
from amortized_nmt.search.network import Network
from amortized_nmt.tokens import length_cap

_MIB = 2**20
_CANDIDATE_BYTES = 2000  # as Python's objects, in the lists of a search and of its scores
_LEAST_SPARE = 48 * _MIB
_STARTING_SPREAD_MB = 16  # a process's size after loading differs a little between runs
_LOADING_WASTE = 1.25  # packing in fp32 takes more room on the way than in int8
# In bf16 on a processor, oneDNN and torch each keep a kernel for every shape, which takes hundreds of MiB.
_SMALL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "1"}


def keep_within(networks: Sequence[Network], budget_mb: int, candidates: int) -> None:
    """Size their batches for the budget. Call it before their first product, when the caches are made."""
    os.environ.update(_SMALL_CACHES)
    spare = _spare_bytes(budget_mb, networks[0].device, candidates)
    for network in networks:
        network.spare_bytes = spare


def has_room_for_fp32(networks: Sequence[Network], budget_mb: int, candidates: int) -> bool:
    """For a second copy of each, to break their ties. If not, a warning names a budget that has."""
    _spare_bytes(budget_mb, networks[0].device, candidates)  # a refusal needs no warning before it
    copies = _LOADING_WASTE * sum(map(_fp32_bytes, networks))
    if budget_mb < (least := _least_budget_mb(_used_bytes(networks[0].device, candidates) + copies)):
        log.warning(
            f"warning: a memory budget of {budget_mb:,} MiB has no room for the models in fp32, so int8 "
            f"decides near ties by itself. To hold them, it must be at least {least + _STARTING_SPREAD_MB:,}"
        )
    return budget_mb >= least


def _fp32_bytes(network: Network) -> int:
    """The output layer is held twice, packed and plain."""
    attentions = len(network.encoder_layers) + 2 * len(network.decoder_layers)
    layers = 4 * network.width * attentions + 2 * sum(map(sum, network.inner_sizes.values()))
    return 4 * network.width * (layers + len(network.source_embeddings) + 3 * network.output.shape[1])


def _used_bytes(device: torch.device, candidates: int) -> float:
    if device.type == "cuda":
        return torch.cuda.memory_reserved(device)
    return peak_memory() + candidates * _CANDIDATE_BYTES


def _least_budget_mb(used_bytes: float) -> int:
    return math.ceil((used_bytes + 2 * _LEAST_SPARE) / _MIB)


def _spare_bytes(budget_mb: int, device: torch.device, candidates: int) -> float:
    """What a budget leaves for a batch, now that the models are loaded and if so many candidates are held."""
    used = _used_bytes(device, candidates)
    if budget_mb < (least := _least_budget_mb(used)):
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


def searches_that_fit(network: Network, beam: int, batch_tokens: float = math.inf) -> Callable[[int], float]:
    """From a source's padded length times the beam. No beams share a prefix, and all run to the cap."""
    stored, passing = _token_bytes(network)
    # Two matrices a layer, of at most half the width in columns, and one's padding.
    folded = stored * (network.width + SHEET) // 2 * network.folds(beam)
    spare = network.spare_bytes - _output_bytes(network, beam)
    most_folded = batch_tokens / folding.LEAST_TOKENS if folded else math.inf  # even without a budget

    def most(size: int) -> float:
        length = size // beam
        nodes = beam * (length_cap(length) + 4) + 32
        # Twice, since a tree is copied when it is compacted. Then a tree's masks.
        each = 2 * stored * (nodes + length) + passing * max(beam, length) + 8 * beam * nodes + folded
        if each > spare:
            _warn_of_long_source(beam)
        return min(most_folded, spare / each)

    return most


def tokens_that_fit(network: Network) -> float:
    """In scoring, which keeps the keys and values of both sides."""
    stored, passing = _token_bytes(network)
    return network.spare_bytes / (4 * stored + 2 * passing)
