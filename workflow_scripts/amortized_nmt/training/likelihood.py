"""What fairseq's transformer and its label-smoothed criterion compute.

A processor packs the tokens end to end, as (tokens, width). A GPU keeps the padding, and so few shapes.
"""

import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.tokens import PAD
from amortized_nmt.training.attention import attend
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.layers import run_layers
from amortized_nmt.training.output_loss import output_loss
from amortized_nmt.training.packing import Packing
from amortized_nmt.training.padded import padded_states


class PaddedLikelihood(SummedCriterion):
    terms = ()
    padding: ClassVar[Mapping[str, float]] = {"sources": PAD, "prefixes": PAD, "target": PAD}

    def tensors(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        sources, prefixes = _sides(batch)
        return {"prefixes": prefixes, "target": batch["target"]} | (
            {} if sources is None else {"sources": sources}
        )

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        states = padded_states(model, tensors.get("sources"), tensors["prefixes"]).flatten(0, 1)
        weight, targets = model.decoder.output_projection.weight, tensors["target"].flatten()
        return output_loss(states, weight, targets, self.task.job.training.label_smoothing, targets != PAD)[
            0
        ], {}


def _sides(batch: dict[str, Any]) -> tuple[Tensor | None, Tensor]:
    """Sources, which a language model lacks, and prefixes."""
    inputs = batch["net_input"]
    if "prev_output_tokens" in inputs:
        return inputs["src_tokens"], inputs["prev_output_tokens"]
    return None, inputs["src_tokens"]


def packed_likelihood(
    criterion: Any, model: Any, batch: dict[str, Any]
) -> tuple[Tensor, int, dict[str, Any]]:
    """In place of `criterion(model, batch)`, for a translation model or a language model."""
    sources, prefixes = _sides(batch)
    states, target = _packed_states(model, sources, prefixes)
    weight, tokens = model.decoder.output_projection.weight, batch["ntokens"]
    loss, unsmoothed = output_loss(states, weight, batch["target"][target.real], criterion.eps)
    sizes = {"ntokens": tokens, "nsentences": len(prefixes), "sample_size": tokens}
    return loss, tokens, {"loss": loss.detach(), "nll_loss": unsmoothed, **sizes}


def packed_rows(model: Any, sources: Tensor, prefixes: Tensor) -> Tensor:
    """On a processor, the last states of the real tokens. Both sides are padded on the right."""
    states, target = _packed_states(model, sources, prefixes)
    return states[: int(target.real.sum())]


def _packed_states(model: Any, sources: Tensor | None, prefixes: Tensor) -> tuple[Tensor, Packing]:
    heads, context = model.decoder.layers[0].self_attn.num_heads, None
    if sources is not None:
        source = Packing(sources, heads)
        context = _run_stack(model.encoder, sources, source, causal=False), source
    target = Packing(prefixes, heads)
    return _run_stack(model.decoder, prefixes, target, causal=True, context=context), target


def _run_stack(
    stack: Any, tokens: Tensor, own: Packing, causal: bool, context: tuple[Tensor, Packing] | None = None
) -> Tensor:
    """The encoder or the decoder. `context` is the encoder's output."""

    def within(module: Any, states: Tensor) -> Tensor:
        return attend([_joined(states, module.q_proj, module.k_proj, module.v_proj)], own, own, causal)

    def across(module: Any, states: Tensor) -> Tensor:
        assert context
        memory, read = context
        return attend([module.q_proj(states), _joined(memory, module.k_proj, module.v_proj)], own, read)

    positions = own.picked(stack.embed_positions(tokens))
    embedded = positions.add(stack.embed_tokens(own.picked(tokens)), alpha=stack.embed_scale)
    return run_layers(stack, embedded, operator.call, within, across if context else None)


def _joined(states: Tensor, *layers: nn.Linear) -> Tensor:
    """Their outputs side by side. One product converts the states once, and sums their gradients itself."""
    weight, bias = torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers])
    return functional.linear(states, weight, bias)
