"""fairseq's transformer with frozen weights, as plain tensor operations. Gradients reach its inputs.

A language model is the same without an encoder, and ignores its sources.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from amortized_nmt.search import TRITON_SWITCH, folding, triton_is_wanted
from amortized_nmt.search.gpu import triton_runs
from amortized_nmt.search.groups import group_count, group_winners
from amortized_nmt.search.kernels import FEW, KERNELS, SHEET, Kernels, Keys, PackedSublayer
from amortized_nmt.search.sublayers import Norm, Projection, Sublayer, usable
from amortized_nmt.tokens import PAD

if TYPE_CHECKING:
    from amortized_nmt.search.gpu.layers import Layers
    from amortized_nmt.search.gpu.output import OutputLayer

_GPU_ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's plans anew for each shape
_KEY_STEP = 16
_ENCODER_BLOCK = 1024  # tokens whose states stay in a processor's cache


def sinusoids(length: int, width: int) -> Tensor:
    """fairseq numbers positions from PAD + 1."""
    half = width // 2
    frequencies = torch.exp(torch.arange(half) * -(math.log(10_000) / (half - 1)))
    angles = torch.arange(PAD + 1, PAD + 1 + length)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class DecoderLayer(NamedTuple):
    self_attention: Sublayer
    source_attention: Sublayer | None
    feed_forward: Sublayer


class EncodedSources(NamedTuple):
    """What the decoder needs of the sources: once a sentence, however many beams read it."""

    keys_values: list[Tensor]  # for each layer: (sentences, padded length, 2 * width), or fused (tokens, ...)
    places: Tensor  # a mask, (sentences, 1, 1, padded length); or fused, each one's first token and length
    longest: int
    folded: Sequence[Sequence[PackedSublayer]] = ()  # by sentence and layer; none for a long source


class GpuKernels(NamedTuple):
    layers: "Layers"
    output: "OutputLayer"


SelfAttention = Callable[[int, Sublayer, Tensor], Tensor]
"""(layer number, its self-attention, states) -> the states after it."""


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
        self.heads, self.pre_norm, self.is_int8 = heads, pre_norm, int8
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
            weight, bias = joined(names, "weight"), joined(names, "bias")
            return Projection(weight, bias, self.kernels, int8, first, follows_relu=names[0].endswith(".fc2"))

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
        self.inner_sizes = {  # of each layer's feed-forward
            stack: [len(weights[f"{layer}.fc1.weight"]) for layer in layers(stack)]
            for stack in ("encoder", "decoder")
        }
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
        self.heads_fill_vectors = bool(self.kernels and self.width // heads % self.kernels.lanes == 0)
        self._can_fold = self.heads_fill_vectors and not int8 and bool(self.encoder_layers)
        self.groups = group_count(self.vocabulary_size)  # which the padded vocabulary fills
        self.output = functional.pad(
            output, (0, 0, 0, -self.vocabulary_size % math.lcm(self.groups, SHEET))
        ).T
        if self.kernels:
            beyond = torch.arange(self.output.shape[1]) >= self.vocabulary_size
            self.packed_output = self.kernels.pack(self.output.T, torch.where(beyond, -math.inf, 0.0), int8)
        if int8:  # as the scores' product has it, so that pruning's bounds hold for those scores
            self.output = self.packed_output.weight().T
        self.output_rows = self.output.T[: self.vocabulary_size]
        self.output_sum = self.output_rows.sum(dim=0, dtype=torch.float32)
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
        self._gpu = None
        wanted = triton_is_wanted() and not self.kernels
        if wanted and triton_runs(self.device, self.width, heads):
            from amortized_nmt.search.gpu.layers import Layers
            from amortized_nmt.search.gpu.output import OutputLayer

            self._gpu = GpuKernels(
                Layers(self.width, heads, self.device),
                OutputLayer(self.output_rows, self.is_blank),
            )
        elif wanted and self.device.type == "cuda":
            warnings.warn(
                f"{TRITON_SWITCH} is set, but Triton's kernels cannot run this model on this GPU, so the "
                "search uses torch's: see docs/architecture.md for what they need",
                stacklevel=1,
            )
        self.has_kernels = bool(self.kernels or self._gpu)

    @property
    def gpu(self) -> GpuKernels | None:
        """They have no backward pass."""
        return self._gpu if torch.is_inference_mode_enabled() else None

    @property
    def output_block_rows(self) -> int:
        """How many rows go through the output layer at once: on a processor, what stays in its cache."""
        logits = 2**21 if self.device.type == "cpu" else int(min(2**27, self.spare_bytes / 16))
        return max(128, logits // self.output.shape[1])

    def positions(self, length: int, stack: str = "decoder") -> Tensor:
        """(length, width)"""
        if stack in self._learned_positions:
            return self._learned_positions[stack][:length]
        if length > len(self._positions):
            self._positions = sinusoids(2 * length, self.width).to(self.device, self.dtype)
        return self._positions[:length]

    def padded_keys(self, count: int) -> int:
        """On a processor, torch's attention is up to four times as fast when its keys fill whole vectors."""
        return count + -count % _KEY_STEP if self.device.type == "cpu" else count

    def attention_mask(self, visible: Tensor) -> Tensor:
        """(..., keys) -> (..., padded keys), 0 or -inf."""
        spare = self.padded_keys(visible.shape[-1]) - visible.shape[-1]
        return torch.where(functional.pad(visible, (0, spare)), 0.0, -math.inf).to(self.dtype)

    @property
    def fused(self) -> bool:
        """Whether whole sublayers run in the kernels, which read keys where they lie and need no padding."""
        return (self.heads_fill_vectors or bool(self._gpu)) and torch.is_inference_mode_enabled()

    def run_fused(
        self, states: Tensor, attention: Sublayer, keys: Keys, feed: Sublayer | None = None
    ) -> Tensor:
        if self._gpu:
            return self._gpu.layers.run(states, attention, keys, feed)
        assert self.kernels
        return self.kernels.sublayers(
            states, attention.packed, keys, self.heads, feed.packed if feed else None
        )

    def _last_norm(self, norm: Norm | None, states: Tensor) -> Tensor:
        if norm and self.gpu:
            return self.gpu.layers.normalise(states, norm, states)
        return norm.normalise(states) if norm else states

    def select(self, sources: EncodedSources, kept: Tensor) -> EncodedSources:
        keys_values = [each if self.fused else each.index_select(0, kept) for each in sources.keys_values]
        folded = [sources.folded[row] for row in kept.tolist()] if sources.folded else ()
        return EncodedSources(keys_values, sources.places.index_select(0, kept), sources.longest, folded)

    def folds(self, beam: int) -> bool:
        return self._can_fold and self.width >= folding.LEAST_WIDTH and beam >= folding.LEAST_BEAM

    def fold(self, sources: EncodedSources) -> EncodedSources:
        """A source's own length decides, so that its scores do not depend on its batch."""
        assert self.kernels
        spans, most = sources.places.tolist(), folding.longest_folded(self.width, self.heads)
        folded: list[list[PackedSublayer]] = [[] for _ in spans]
        for (_, reading, _), stored in zip(self.decoder_layers, sources.keys_values, strict=True):
            assert reading
            weights = folding.by_head(reading, self.heads)
            for own, (start, length) in zip(folded, spans, strict=True):
                if length <= most:
                    own.append(folding.fold(self.kernels, reading, weights, stored[start : start + length]))
        return sources._replace(folded=folded if any(folded) else ())

    def _read_folded(self, layer: int, reading: Sublayer, sources: EncodedSources, states: Tensor) -> None:
        assert self.kernels
        folded = [own[layer] if own else None for own in sources.folded]
        self.kernels.folded_attention(states, folded, self.heads)
        for row, own in enumerate(folded):
            if not own:
                keys = Keys(
                    sources.longest, spans=sources.places[row, None], stored=sources.keys_values[layer]
                )
                self.run_fused(states[row, None], reading, keys)

    def attend(self, queries: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        """In torch: (sentences, queries, width) attends to (sentences, padded keys, 2 * width)."""
        if self.is_int8:  # fp32's rounding depends on the padding, and quantising would magnify it
            return self._attend(queries.double(), keys_values.double(), mask.double()).float()
        return self._attend(queries, keys_values, mask)

    def _attend(self, queries: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        keys, values = keys_values.unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        by_head = queries.unflatten(2, (self.heads, -1)).transpose(1, 2)
        with sdpa_kernel(_GPU_ATTENTION) if queries.is_cuda else nullcontext():
            attended = functional.scaled_dot_product_attention(by_head, keys, values, mask)
        return attended.transpose(1, 2).flatten(2)

    def attend_to_earlier(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """In torch: a target's last positions attend to all of it so far."""
        count, keys = queries.shape[1], keys_values.shape[1]
        earlier = torch.ones(count, keys, dtype=torch.bool, device=self.device).tril(keys - count)
        return self.attend(queries, self.pad_keys(keys_values), self.attention_mask(earlier))

    def attend_causally(self, layer: int, attention: Sublayer, states: Tensor) -> Tensor:
        """The self-attention of whole targets."""
        if self.fused:
            return self.run_fused(states, attention, Keys(states.shape[1], causal=True))
        return attention.finish(self.attend_to_earlier(*attention.queries_and_keys(states)), states)

    def attention_within(self, real: Tensor) -> Callable[[Sublayer, Tensor], Tensor]:
        """For any layer: a self-attention in which each position sees all the `real` ones, which lead."""
        if self.fused:
            keys = Keys(real.shape[1], spans=_spans(real))
            return lambda attention, states: self.run_fused(states, attention, keys)
        mask = self.attention_mask(real)[:, None, None]

        def attend(attention: Sublayer, states: Tensor) -> Tensor:
            queries, keys_values = attention.queries_and_keys(states)
            return attention.finish(self.attend(queries, self.pad_keys(keys_values), mask), states)

        return attend

    def encode(self, sources: Tensor) -> EncodedSources:
        """`sources` is (sentences, length), each ending in EOS and padded on the right."""
        real, rows = sources != PAD, max(1, _ENCODER_BLOCK // sources.shape[1])
        if self.fused:
            sentences, places = real.nonzero(as_tuple=True)
            tokens = sources[sentences, places]
            states = functional.embedding(tokens, self.source_embeddings)
            states += functional.embedding(places, self.positions(real.shape[1], "encoder"))
            alike = places.add(tokens, alpha=real.shape[1])
            return self.keys_and_values(self._fused_encoder(states, real, alike), real)
        if self.device.type != "cpu" or len(sources) <= 3 * rows:
            return self.encode_embedded(functional.embedding(sources, self.source_embeddings), real)
        # Neighbours have similar lengths, so a block cut to its own longest has next to no padding.
        shape = len(sources), self.padded_keys(sources.shape[1]), 2 * self.width
        keys_values = [torch.zeros(shape, dtype=self.dtype) for _ in self._source_keys_values]
        for start in range(0, len(sources), rows):
            block = slice(start, start + rows), slice(int(real[start : start + rows].sum(dim=1).max()))
            for whole, part in zip(keys_values, self.encode(sources[block]).keys_values, strict=True):
                whole[block] = part[:, block[1]]
        return EncodedSources(keys_values, self.attention_mask(real)[:, None, None], real.shape[1])

    def encode_embedded(self, embedded: Tensor, real: Tensor) -> EncodedSources:
        return self.keys_and_values(self.encoder_states(embedded, real), real)

    def encoder_states(self, embedded: Tensor, real: Tensor) -> Tensor:
        states = embedded + self.positions(real.shape[1], "encoder")
        if self.fused:
            states[real] = self._fused_encoder(states[real], real)
            return states
        attend = self.attention_within(real)
        for attention, feed_forward in self.encoder_layers:
            states = feed_forward.feed(attend(attention, states))
        return self._last_norm(self.encoder_norm, states)

    def _fused_encoder(self, states: Tensor, real: Tensor, alike: Tensor | None = None) -> Tensor:
        """`states` is (real tokens, width)."""
        starts = functional.pad(real.sum(dim=1).cumsum(dim=0), (1, 0))
        for attention, feed_forward in self.encoder_layers:
            self.run_fused(states, attention, Keys(real.shape[1], starts=starts, alike=alike), feed_forward)
            alike = None  # each has now read its own sentence
        return self._last_norm(self.encoder_norm, states)

    def keys_and_values(self, encoder_states: Tensor, real: Tensor) -> EncodedSources:
        """The states are padded or, if fused, may be those of the real tokens alone."""
        if self.fused:
            states = encoder_states[real] if encoder_states.dim() == 3 else encoder_states
            keys_values = [layer.project(states) for layer in self._source_keys_values]
            return EncodedSources(keys_values, _spans(real), real.shape[1])
        keys_values = [self.pad_keys(layer.project(encoder_states)) for layer in self._source_keys_values]
        return EncodedSources(keys_values, self.attention_mask(real)[:, None, None], real.shape[1])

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
        for number, (own, reading, feed_forward) in enumerate(self.decoder_layers):
            states, alike = self_attention(number, own, states), None
            if number == 0 and rows is not None:
                if self.kernels:
                    alike = torch.arange(states.shape[:2].numel()).view(states.shape[:2])[rows]
                states = states.index_select(0, rows)
            if reading and sources.folded:
                self._read_folded(number, reading, sources, states)
            elif reading and self.fused:
                stored = sources.keys_values[number]
                keys = Keys(sources.longest, spans=sources.places, stored=stored, alike=alike)
                states = self.run_fused(states, reading, keys, feed_forward)
                continue
            elif reading:
                queries = reading.enter.project(states)
                states = reading.finish(
                    self.attend(queries, sources.keys_values[number], sources.places), states
                )
            states = feed_forward.feed(states)
        return self._last_norm(self.decoder_norm, states)

    def log_probabilities(self, states: Tensor) -> Tensor:
        """(rows, width) -> (rows, padded vocabulary), in fp32 whatever the network's precision."""
        if kernels := usable(self.kernels):
            return kernels.log_probabilities(states, self.packed_output)
        logits = (states @ self.output).float()
        logits[:, self.vocabulary_size :] = -math.inf
        return torch.log_softmax(logits, dim=1, out=logits)

    def scores_in_place(self, states: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        """Each row's log-probability of its token, at a True of `places`, and 0 elsewhere.

        Only one block's distributions exist at a time.
        """
        if kernels := usable(self.kernels):
            picked = kernels.log_probabilities(states, self.packed_output, tokens)
        elif self.gpu:
            picked = self.gpu.output.choose(states[:, None], 0, tokens, None, self.output_block_rows).picked
        else:
            blocks = zip(
                *(each.split(self.output_block_rows) for each in (states, tokens[:, None])), strict=True
            )
            picked = torch.cat([self.log_probabilities(block).gather(1, wanted) for block, wanted in blocks])
        return torch.zeros(places.shape, device=self.device).masked_scatter_(places, picked)

    def scores_and_rivals(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability of its token, and that token followed by a few likely others."""
        count = min(FEW, self.vocabulary_size) - 1
        if self.gpu:
            found = self.gpu.output.choose(states[:, None], count, tokens, None, self.output_block_rows)
            return found.picked[:, 0], torch.cat([tokens[:, None], found.tokens], dim=1)
        scores, rivals = [], []
        blocks = (each.split(self.output_block_rows) for each in (states, tokens[:, None]))
        for block, wanted in zip(*blocks, strict=True):
            options = self.log_probabilities(block)
            scores.append(options.gather(1, wanted)[:, 0])
            _, others = group_winners(options.scatter_(1, wanted, -torch.inf), self.groups, count)
            rivals.append(torch.cat([wanted, others], dim=1))
        return torch.cat(scores), torch.cat(rivals)

    def pad_keys(self, keys_values: Tensor) -> Tensor:
        sentences, count, width = keys_values.shape
        if not (spare := self.padded_keys(count) - count):
            return keys_values
        return torch.cat([keys_values, keys_values.new_zeros(sentences, spare, width)], dim=1)


def _spans(real: Tensor) -> Tensor:
    """(sentences, 2): where each one starts among the real tokens, and its length."""
    lengths = real.sum(dim=1)
    return torch.stack([lengths.cumsum(dim=0) - lengths, lengths], dim=1)
