"""fairseq's transformer with frozen weights, as plain tensor operations. Gradients reach its inputs.

A language model is the same without an encoder, and ignores its sources.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from amortized_nmt.search.kernels import KERNELS, Kernels
from amortized_nmt.tokens import PAD

_KEY_STEP = 16
_LONGEST_PATH = 2048  # more tokens than any output has
_PANEL = 64  # the kernels' widest
_ENCODER_BLOCK = 1024  # tokens whose states stay in a processor's cache
_GROUP_STEP = 32  # torch takes maxima of this many columns at once, and of any others one by one


def _usable(kernels: Kernels | None) -> Kernels | None:
    """They have no backward pass."""
    return kernels if torch.is_inference_mode_enabled() else None


def sinusoids(length: int, width: int) -> Tensor:
    """fairseq numbers positions from PAD + 1."""
    half = width // 2
    frequencies = torch.exp(torch.arange(half) * -(math.log(10_000) / (half - 1)))
    angles = torch.arange(PAD + 1, PAD + 1 + length)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    kernels: Kernels | None

    def normalise(self, states: Tensor) -> Tensor:
        if (kernels := _usable(self.kernels)) and len(self.weight) % kernels.lanes == 0:
            return kernels.layer_norm(states, self.weight, self.bias)
        return functional.layer_norm(states, self.weight.shape, self.weight, self.bias)


class Projection:
    def __init__(
        self, weight: Tensor, bias: Tensor, kernels: Kernels | None, int8: bool, norm: Norm | None = None
    ) -> None:
        """`norm` comes before the product."""
        self.weight, self.bias, self._norm = weight, bias, norm
        fits = kernels and len(weight) % kernels.panel == 0 and not (norm and weight.shape[1] % kernels.lanes)
        self.kernels = kernels if fits else None
        if self.kernels:
            self.packed = self.kernels.pack(weight, bias, int8)._replace(
                norm=norm[:2] if norm else (None, None)
            )

    def project(self, states: Tensor, relu: bool = False) -> Tensor:
        if kernels := _usable(self.kernels):
            return kernels.linear(states, self.packed, relu)
        states = self._norm.normalise(states) if self._norm else states
        product = functional.linear(states, self.weight, self.bias)
        return product.relu_() if relu else product

    def add_to(self, residual: Tensor, states: Tensor) -> Tensor:
        """In place, unless a backward pass will read the residual again."""
        if kernels := _usable(self.kernels):
            return kernels.linear(states, self.packed, onto=residual.contiguous())
        product = self.project(states)
        return residual.add_(product) if torch.is_inference_mode_enabled() else residual + product


class Sublayer(NamedTuple):
    """Attention or feed-forward: `residual + leave(mix(enter(states)))`. A pre-norm is part of `enter`."""

    enter: Projection
    leave: Projection
    post_norm: Norm | None

    def finish(self, mixed: Tensor, residual: Tensor) -> Tensor:
        return self._normalised(self.leave.add_to(residual, mixed))

    def feed(self, states: Tensor) -> Tensor:
        """The whole of a feed-forward one."""
        if self.enter.kernels and (kernels := _usable(self.leave.kernels)):
            return self._normalised(
                kernels.feed_forward(states.contiguous(), self.enter.packed, self.leave.packed)
            )
        return self.finish(self.enter.project(states, relu=True), states)

    def _normalised(self, states: Tensor) -> Tensor:
        return self.post_norm.normalise(states) if self.post_norm else states


class DecoderLayer(NamedTuple):
    self_attention: Sublayer
    source_attention: Sublayer | None
    feed_forward: Sublayer


class EncodedSources(NamedTuple):
    """What the decoder needs of the sources: once a sentence, however many beams read it."""

    keys_values: list[Tensor]  # for each layer: (sentences, padded source length, 2 * width)
    mask: Tensor  # (sentences, 1, 1, padded source length), from `attention_mask`
    owners: Tensor | None = None  # each sentence's row of `keys_values`, once some have left


SelfAttention = Callable[[int, Tensor, Tensor], Tensor]
"""(layer number, queries, their own keys and values) -> attended values."""


class Network:
    def __init__(
        self,
        weights: Mapping[str, Tensor],
        heads: int,
        pre_norm: bool,
        blank_tokens: Sequence[int] = (),
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        kernels: Kernels | None = KERNELS,
    ) -> None:
        """int8 is that of the kernels' products. All else is then in fp32."""
        int8, dtype = dtype == torch.int8, torch.float32 if dtype == torch.int8 else dtype
        self.heads, self.pre_norm = heads, pre_norm
        self.device, self.dtype = torch.device(device), dtype
        self.kernels = kernels if self.device.type == "cpu" and dtype == torch.float32 else None
        assert self.kernels or not int8
        self.spare_bytes = math.inf  # what a batch may take

        def tensor(name: str) -> Tensor:
            return weights[name].detach().to(self.device, dtype)

        def joined(names: Sequence[str], part: str) -> Tensor:
            return torch.cat([tensor(f"{name}.{part}") for name in names])

        def affine(*names: str, first: Norm | None = None) -> Projection:
            """Several projections of the same input become one matrix product."""
            return Projection(joined(names, "weight"), joined(names, "bias"), self.kernels, int8, first)

        def norm(name: str) -> Norm:
            return Norm(joined([name], "weight"), joined([name], "bias"), self.kernels)

        def sublayer(enter: list[str], leave: str, own: Norm) -> Sublayer:
            before, after = (own, None) if pre_norm else (None, own)
            return Sublayer(affine(*enter, first=before), affine(leave), after)

        def attention(name: str, inputs: str) -> Sublayer:
            enter = [f"{name}.{letter}_proj" for letter in inputs]
            return sublayer(enter, f"{name}.out_proj", norm(f"{name}_layer_norm"))

        def feed_forward(layer: str) -> Sublayer:
            return sublayer([f"{layer}.fc1"], f"{layer}.fc2", norm(f"{layer}.final_layer_norm"))

        def layers(stack: str) -> list[str]:
            count = sum(name.startswith(stack) and name.endswith(".fc1.weight") for name in weights)
            return [f"{stack}.layers.{number}" for number in range(count)]

        self.encoder_layers = [
            (attention(f"{layer}.self_attn", "qkv"), feed_forward(layer)) for layer in layers("encoder")
        ]
        self.decoder_layers = [
            DecoderLayer(
                attention(f"{layer}.self_attn", "qkv"),
                attention(f"{layer}.encoder_attn", "q") if self.encoder_layers else None,
                feed_forward(layer),
            )
            for layer in layers("decoder")
        ]
        self._source_keys_values = [
            affine(f"{layer}.encoder_attn.k_proj", f"{layer}.encoder_attn.v_proj")
            for layer in layers("decoder")
            if self.encoder_layers
        ]
        self.encoder_norm = norm("encoder.layer_norm") if pre_norm and self.encoder_layers else None
        has_last_norm = self.encoder_layers or "decoder.layer_norm.weight" in weights
        self.decoder_norm = norm("decoder.layer_norm") if pre_norm and has_last_norm else None

        output = tensor("decoder.output_projection.weight")
        self.vocabulary_size, self.width = output.shape
        self.output_sum = output.sum(dim=0, dtype=torch.float32)
        # Beam search takes maxima over groups of about 32 tokens, so the vocabulary is padded to fill them.
        self.groups = _GROUP_STEP * max(1, round(self.vocabulary_size / 32 / _GROUP_STEP))
        self.output = functional.pad(
            output, (0, 0, 0, -self.vocabulary_size % math.lcm(self.groups, _PANEL))
        ).T
        if self.kernels:
            beyond = torch.arange(self.output.shape[1]) >= self.vocabulary_size
            self.packed_output = self.kernels.pack(self.output.T, torch.where(beyond, -math.inf, 0.0), int8)
        self.source_embeddings = self.target_embeddings = tensor("decoder.embed_tokens.weight") * math.sqrt(
            self.width
        )
        if self.encoder_layers:
            self.source_embeddings = tensor("encoder.embed_tokens.weight") * math.sqrt(self.width)
        self._learned_positions = {
            stack: tensor(name)[PAD + 1 :]
            for stack in ("encoder", "decoder")
            if (name := f"{stack}.embed_positions.weight") in weights
        }
        self.is_blank = torch.zeros(self.output.shape[1], dtype=torch.bool, device=self.device)
        self.is_blank[list(blank_tokens)] = True
        # Only a masked language model has one. It stays in fp32: it is small, and decides a whole output.
        head = weights.get("decoder.embed_length.weight")
        self.length_head = None if head is None else head.detach().to(self.device, torch.float32)
        self._positions = output.new_empty(0, self.width)

    @property
    def output_block_rows(self) -> int:
        """How many rows go through the output layer at once: on a processor, what stays in its cache."""
        return max(128, (2**21 if self.device.type == "cpu" else 2**27) // self.output.shape[1])

    def positions(self, length: int, stack: str = "decoder") -> Tensor:
        """(length, width)"""
        if stack in self._learned_positions:
            return self._learned_positions[stack][:length]
        if length > len(self._positions):
            self._positions = sinusoids(2 * length, self.width).to(self.device, self.dtype)
        return self._positions[:length]

    def padded_keys(self, count: int) -> int:
        """On a processor, torch's attention is up to four times as fast when its keys fill whole vectors."""
        return count + -count % _KEY_STEP if self.device.type == "cpu" and not self.kernels else count

    def attention_mask(self, visible: Tensor) -> Tensor:
        """(..., keys) -> (..., padded keys): for the kernels as it is, and for torch 0 or -inf."""
        if self.kernels:
            return visible
        spare = self.padded_keys(visible.shape[-1]) - visible.shape[-1]
        return torch.where(functional.pad(visible, (0, spare)), 0.0, -math.inf).to(self.dtype)

    @property
    def attends_in_place(self) -> bool:
        """Whether attention can pick its sentences' keys, so that nothing is copied when some leave."""
        return bool(
            (kernels := _usable(self.kernels)) and kernels.can_attend(self.width, self.heads, _LONGEST_PATH)
        )

    def select(self, sources: EncodedSources, kept: Tensor) -> EncodedSources:
        mask = sources.mask.index_select(0, kept)
        if self.attends_in_place:
            return EncodedSources(
                sources.keys_values, mask, kept if sources.owners is None else sources.owners[kept]
            )
        return EncodedSources([layer.index_select(0, kept) for layer in sources.keys_values], mask)

    def attend(
        self, queries: Tensor, keys_values: Tensor, mask: Tensor, owners: Tensor | None = None
    ) -> Tensor:
        """(sentences, queries, width) attends to (sentences, padded keys, 2 * width)."""
        if (kernels := _usable(self.kernels)) and kernels.can_attend(self.width, self.heads, mask.shape[-1]):
            return kernels.attend(queries, keys_values, mask, self.heads, owners)
        keys_values = keys_values if owners is None else keys_values[owners]
        keys, values = keys_values.unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        by_head = queries.unflatten(2, (self.heads, -1)).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(by_head, keys, values, mask)
        return attended.transpose(1, 2).flatten(2)

    def attend_causally(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Self-attention of a target's last positions, over all of it so far."""
        count, keys = queries.shape[1], keys_values.shape[1]
        earlier = torch.ones(count, keys, dtype=torch.bool, device=self.device).tril(keys - count)
        return self.attend(queries, self.pad_keys(keys_values), self.attention_mask(earlier))

    def encode(self, sources: Tensor) -> EncodedSources:
        """`sources` is (sentences, length), each ending in EOS and padded on the right."""
        real, rows = sources != PAD, max(1, _ENCODER_BLOCK // sources.shape[1])
        if self.device.type != "cpu" or len(sources) <= 3 * rows:
            return self.encode_embedded(functional.embedding(sources, self.source_embeddings), real)
        # Neighbours have similar lengths, so a block cut to its own longest has next to no padding.
        shape = len(sources), self.padded_keys(sources.shape[1]), 2 * self.width
        keys_values = [torch.zeros(shape, dtype=self.dtype) for _ in self._source_keys_values]
        for start in range(0, len(sources), rows):
            block = slice(start, start + rows), slice(int(real[start : start + rows].sum(dim=1).max()))
            for whole, part in zip(keys_values, self.encode(sources[block]).keys_values, strict=True):
                whole[block] = part[:, block[1]]
        return EncodedSources(keys_values, self.attention_mask(real)[:, None, None])

    def encode_embedded(self, embedded: Tensor, real: Tensor) -> EncodedSources:
        return self.keys_and_values(self.encoder_states(embedded, real), real)

    def encoder_states(self, embedded: Tensor, real: Tensor) -> Tensor:
        mask = self.attention_mask(real)[:, None, None]
        states = embedded + self.positions(real.shape[1], "encoder")
        for attention, feed_forward in self.encoder_layers:
            queries, keys_values = self._split(attention.enter.project(states))
            states = attention.finish(self.attend(queries, self.pad_keys(keys_values), mask), states)
            states = feed_forward.feed(states)
        return self.encoder_norm.normalise(states) if self.encoder_norm else states

    def keys_and_values(self, encoder_states: Tensor, real: Tensor) -> EncodedSources:
        return EncodedSources(
            [self.pad_keys(layer.project(encoder_states)) for layer in self._source_keys_values],
            self.attention_mask(real)[:, None, None],
        )

    def decode(
        self,
        tokens: Tensor,
        positions: Tensor,
        sources: EncodedSources,
        self_attention: SelfAttention,
        rows: Tensor | None = None,
    ) -> Tensor:
        """States for `tokens` (sentences, n): the n positions of one target, or one position of n beams.

        With `rows`, source i has the target `tokens[rows[i]]`, whose work is shared until a source is read.
        """
        states = functional.embedding(tokens, self.target_embeddings).add_(positions)
        return self.decode_embedded(states, sources, self_attention, rows)

    def decode_embedded(
        self,
        states: Tensor,
        sources: EncodedSources,
        self_attention: SelfAttention,
        rows: Tensor | None = None,
    ) -> Tensor:
        """`states` are embeddings with their positions added."""
        for number, layer in enumerate(self.decoder_layers):
            attended = self_attention(number, *self._split(layer.self_attention.enter.project(states)))
            states = layer.self_attention.finish(attended, states)
            if layer.source_attention:
                queries = layer.source_attention.enter.project(states)
                if number == 0 and rows is not None:
                    states, queries = states.index_select(0, rows), queries.index_select(0, rows)
                attended = self.attend(queries, sources.keys_values[number], sources.mask, sources.owners)
                states = layer.source_attention.finish(attended, states)
            elif number == 0 and rows is not None:
                states = states.index_select(0, rows)
            states = layer.feed_forward.feed(states)
        return self.decoder_norm.normalise(states) if self.decoder_norm else states

    def log_probabilities(self, states: Tensor) -> Tensor:
        """(rows, width) -> (rows, padded vocabulary), in fp32 whatever the network's precision."""
        if kernels := _usable(self.kernels):
            return kernels.log_probabilities(states, self.packed_output)
        logits = (states @ self.output).float()
        logits[:, self.vocabulary_size :] = -math.inf
        return torch.log_softmax(logits, dim=1, out=logits)

    def scores_in_place(self, states: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        """Each row's log-probability of its token, at a True of `places`, and 0 elsewhere.

        Only one block's distributions exist at a time.
        """
        if kernels := _usable(self.kernels):
            picked = kernels.log_probabilities(states, self.packed_output, tokens)
        else:
            blocks = zip(
                *(each.split(self.output_block_rows) for each in (states, tokens[:, None])), strict=True
            )
            picked = torch.cat([self.log_probabilities(block).gather(1, wanted) for block, wanted in blocks])
        return torch.zeros(places.shape, device=self.device).masked_scatter_(places, picked)

    def pad_keys(self, keys_values: Tensor) -> Tensor:
        sentences, count, width = keys_values.shape
        if not (spare := self.padded_keys(count) - count):
            return keys_values
        return torch.cat([keys_values, keys_values.new_zeros(sentences, spare, width)], dim=1)

    def _split(self, projected: Tensor) -> tuple[Tensor, Tensor]:
        return projected[..., : self.width], projected[..., self.width :]
