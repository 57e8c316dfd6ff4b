"""fairseq's transformer on padded batches, in few kernels, none of which makes the host wait for a GPU.

A row may be all padding. States at padding are finite, and no real token reads them.
"""

from functools import cache
from typing import Any

import torch
from fairseq import utils as fairseq_utils
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.tokens import PAD
from amortized_nmt.training.attention import attention_for_training
from amortized_nmt.training.layers import run_layers
from amortized_nmt.training.output_loss import product_dtype

_HIDDEN = -1e4  # finite, so that a row of padding gives no NaN
_MASK_ALIGNMENT = 16  # the attention kernel copies a mask whose rows are not aligned


def padded_states(model: Any, sources: Tensor | None, prefixes: Tensor) -> Tensor:
    """The decoder's last states, (rows, length, width). A language model has no `sources`.

    Prefixes are padded on the right, and sources on either side.
    """
    context = None if sources is None else (stack_states(model.encoder, sources, causal=False), sources)
    return stack_states(model.decoder, prefixes, causal=True, context=context)


def stack_states(
    stack: Any, tokens: Tensor, causal: bool, context: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """The encoder's or the decoder's. `context` is the encoder's states, and its tokens."""
    embedded = _positions(stack, tokens).add(stack.embed_tokens(tokens), alpha=stack.embed_scale)
    dtype, heads = product_dtype(embedded), stack.layers[0].self_attn.num_heads
    weights, mask = _joined_weights(stack, dtype), None if causal else _key_mask(tokens, dtype)
    if context:
        memory, memory_mask = context[0].flatten(0, 1).to(dtype), _key_mask(context[1], dtype)

    def linear(module: Any, states: Tensor) -> Tensor:
        return functional.linear(states, *weights[module])

    def by_head(module: Any, states: Tensor, parts: int) -> list[Tensor]:
        """Each part is (rows, heads, length, head size)."""
        whole = linear(module, states).view(len(tokens), -1, parts * heads, states.shape[1] // heads)
        return [part.transpose(1, 2) for part in (whole.chunk(parts, dim=2) if parts > 1 else [whole])]

    def within(module: Any, states: Tensor) -> Tensor:
        queries, keys, values = by_head(module.q_proj, states, 3)
        read = functional.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
        return read.transpose(1, 2).reshape(states.shape)

    def across(module: Any, states: Tensor) -> Tensor:
        (queries,), (keys, values) = by_head(module.q_proj, states, 1), by_head(module.k_proj, memory, 2)
        read = functional.scaled_dot_product_attention(queries, keys, values, memory_mask)
        return read.transpose(1, 2).reshape(states.shape)

    with attention_for_training(tokens.device):
        states = run_layers(stack, embedded.flatten(0, 1), linear, within, across if context else None)
    return states.view(embedded.shape)


def _joined_weights(stack: Any, dtype: torch.dtype) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """Linear layers that read the same states become one, under the first's name.

    All are converted at once: autocast would spend two kernels on each weight and each bias.
    """
    groups = []
    for layer in stack.layers:
        own, other = layer.self_attn, getattr(layer, "encoder_attn", None)
        groups += [[own.q_proj, own.k_proj, own.v_proj], [own.out_proj], [layer.fc1], [layer.fc2]]
        if other is not None:
            groups += [[other.q_proj], [other.k_proj, other.v_proj], [other.out_proj]]
    runs = [
        [getattr(each, kind).flatten() for each in group] for group in groups for kind in ("weight", "bias")
    ]
    whole = torch.cat([part for run in runs for part in run]).to(dtype)
    parts = whole.split([sum(part.numel() for part in run) for run in runs])
    return {
        group[0]: (weight.view(len(bias), -1), bias)
        for group, weight, bias in zip(groups, parts[::2], parts[1::2], strict=True)
    }


def _key_mask(tokens: Tensor, dtype: torch.dtype) -> Tensor:
    """To add to scores of (rows, heads, queries, keys)."""
    rows, length = tokens.shape
    room = torch.zeros(rows, 1, 1, length + -length % _MASK_ALIGNMENT, dtype=dtype, device=tokens.device)
    return room[..., :length].masked_fill_((tokens == PAD)[:, None, None], _HIDDEN)


def _positions(stack: Any, tokens: Tensor) -> Tensor:
    module = stack.embed_positions
    if not isinstance(module, SinusoidalPositionalEmbedding):
        return module(tokens)
    table = _sinusoids(stack.max_positions() + PAD + 1, module.embedding_dim, tokens.device)
    return functional.embedding(fairseq_utils.make_positions(tokens, PAD), table)


@cache
def _sinusoids(count: int, width: int, device: torch.device) -> Tensor:
    """Kept for good, since a CUDA graph holds its address. fairseq's own table moves when it grows."""
    return SinusoidalPositionalEmbedding.get_embedding(count, width, PAD).to(device)
