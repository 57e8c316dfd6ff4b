"""Models with a vocabulary of three words, so that all their outputs can be listed."""

from itertools import product

import torch

from amortized_nmt.search.network import Network
from amortized_nmt.stored.model_folder import read_weights
from amortized_nmt.tokens import EOS, RESERVED_IDS

WORDS = [4, 5, 6]


def toy_weights(model, seed):
    """The model's layers, with random embeddings."""
    weights, generator = read_weights(model.folder), torch.Generator().manual_seed(seed)
    for name in ("encoder.embed_tokens", "decoder.embed_tokens", "decoder.output_projection"):
        weights[f"{name}.weight"] = 0.15 * torch.randn(RESERVED_IDS + len(WORDS), 32, generator=generator)
    return weights


def toy(model, seed, blank=(), eos_bias=0.0):
    weights = toy_weights(model, seed)
    if eos_bias:
        # A constant last state makes the logits constant: the first column of the output layer.
        weights["decoder.layer_norm.weight"] = torch.zeros(32)
        weights["decoder.layer_norm.bias"] = torch.eye(32)[0]
        weights["decoder.output_projection.weight"][EOS, 0] = eos_bias
    return Network(weights, 2, model.description.architecture["pre_norm"], blank)


def every_output(longest):
    return [list(words) for length in range(1, longest + 1) for words in product(WORDS, repeat=length)]
