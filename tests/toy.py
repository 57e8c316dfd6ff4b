"""Models with a vocabulary of three words, so that all their outputs can be listed."""

import argparse
from itertools import product
from types import SimpleNamespace

import torch
from fairseq.data import Dictionary
from fairseq.models.transformer import TransformerModel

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


def untrained_model(like, seed=0):
    """A fairseq transformer for the three words."""
    dictionary = Dictionary()
    for word in WORDS:
        dictionary.add_symbol(str(word))
    saved = vars(torch.load(like.folder / "model.pt", weights_only=False)["args"])
    changes = {
        "encoder_layers": 1,
        "decoder_layers": 1,
        "share_all_embeddings": False,
        "share_decoder_input_output_embed": False,
    }
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)
    torch.manual_seed(seed)
    return TransformerModel.build_model(argparse.Namespace(**saved | changes), task)
