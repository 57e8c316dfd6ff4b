"""Untrained transformers under fairseq's names for their weights. This needs torch alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from amortized_nmt.tokens import RESERVED_IDS, Tokens


class Form(NamedTuple):
    """By default the paper's for IWSLT'14, from German to English."""

    source_words: int = 8848
    target_words: int = 6632
    width: int = 512
    heads: int = 4
    feed_forward: int = 1024
    layers: int = 6
    pre_norm: bool = False

    def reversed(self) -> "Form":
        return self._replace(source_words=self.target_words, target_words=self.source_words)


IWSLT_LENGTH = 22  # subwords of a sentence, about as in its test set


def random_weights(form: Form, seed: int, sharpness: float = 1) -> dict[str, Tensor]:
    """`sharpness` scales the logits."""
    generator, weights, width = torch.Generator().manual_seed(seed), {}, form.width

    def matrix(outputs: int, inputs: int) -> Tensor:
        return torch.randn(outputs, inputs, generator=generator) / inputs**0.5

    def linear(name: str, outputs: int, inputs: int) -> None:
        weights.update({f"{name}.weight": matrix(outputs, inputs), f"{name}.bias": matrix(1, outputs)[0]})

    def norm(name: str) -> None:
        weights.update({f"{name}.weight": 1 + matrix(1, width)[0], f"{name}.bias": matrix(1, width)[0]})

    for stack, words in {"encoder": form.source_words, "decoder": form.target_words}.items():
        weights[f"{stack}.embed_tokens.weight"] = matrix(words, width)
        for layer in (f"{stack}.layers.{number}" for number in range(form.layers)):
            for attention in ["self_attn", "encoder_attn"][: 1 + (stack == "decoder")]:
                for part in ("q", "k", "v", "out"):
                    linear(f"{layer}.{attention}.{part}_proj", width, width)
                norm(f"{layer}.{attention}_layer_norm")
            linear(f"{layer}.fc1", form.feed_forward, width)
            linear(f"{layer}.fc2", width, form.feed_forward)
            norm(f"{layer}.final_layer_norm")
        if form.pre_norm:
            norm(f"{stack}.layer_norm")
    return weights | {"decoder.output_projection.weight": sharpness * matrix(form.target_words, width)}


def random_sentences(form: Form, lengths: list[int], seed: int = 0) -> list[Tokens]:
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randint(RESERVED_IDS, form.source_words, [each], generator=generator).tolist()
        for each in lengths
    ]
