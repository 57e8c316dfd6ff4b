"""What fairseq's transformer and its label-smoothed criterion compute, on a processor and without padding.

It runs on the weights of fairseq's own modules, in the forms that `arguments.py` can ask for.
States are (tokens, width) throughout.
"""

from typing import Any

from torch import Tensor

from amortized_nmt.tokens import PAD
from amortized_nmt.training.attention import Packing, attend
from amortized_nmt.training.output_loss import output_loss


def packed_likelihood(
    criterion: Any, model: Any, batch: dict[str, Any]
) -> tuple[Tensor, int, dict[str, Any]]:
    """In place of `criterion(model, batch)`, for a translation model or a language model."""
    inputs = batch["net_input"]
    prefixes = inputs.get("prev_output_tokens", inputs["src_tokens"])
    states, target = _packed_states(
        model, inputs["src_tokens"] if "prev_output_tokens" in inputs else None, prefixes
    )
    weight, tokens = model.decoder.output_projection.weight, batch["ntokens"]
    loss, unsmoothed = output_loss(states, weight, batch["target"][target.real], criterion.eps)
    sizes = {"ntokens": tokens, "nsentences": len(prefixes), "sample_size": tokens}
    return loss, tokens, {"loss": loss.detach(), "nll_loss": unsmoothed, **sizes}


def decoder_states(model: Any, sources: Tensor, prefixes: Tensor) -> Tensor:
    """The last states of the real tokens, on any device. Both sides are padded on the right."""
    if sources.device.type != "cpu":
        return model(sources, (sources != PAD).sum(dim=1), prefixes, features_only=True)[0][prefixes != PAD]
    states, target = _packed_states(model, sources, prefixes)
    return states[: int(target.real.sum())]


def _packed_states(model: Any, sources: Tensor | None, prefixes: Tensor) -> tuple[Tensor, Packing]:
    heads, context = model.decoder.layers[0].self_attn.num_heads, None
    if sources is not None:
        source = Packing(sources, heads)
        context = _run_stack(model.encoder, sources, source, source.key_mask()), source
    target = Packing(prefixes, heads)
    return _run_stack(model.decoder, prefixes, target, target.key_mask(causal=True), context), target


def _run_stack(
    stack: Any, tokens: Tensor, own: Packing, mask: Tensor, context: tuple[Tensor, Packing] | None = None
) -> Tensor:
    """The encoder or the decoder. `context` is the encoder's output."""
    positions = own.picked(stack.embed_positions(tokens))
    states = stack.dropout_module(
        positions.add(stack.embed_tokens(own.picked(tokens)), alpha=stack.embed_scale)
    )
    for layer in stack.layers:
        norm = layer.self_attn_layer_norm
        inputs = _enter(layer, norm, states)
        states = _leave(layer, norm, states, _attention(layer.self_attn, inputs, own, inputs, own, mask))
        if context:
            norm = layer.encoder_attn_layer_norm
            inputs = _enter(layer, norm, states)
            read = _attention(layer.encoder_attn, inputs, own, *context, context[1].key_mask())
            states = _leave(layer, norm, states, read)
        norm = layer.final_layer_norm
        states = _leave(layer, norm, states, layer.fc2(layer.fc1(_enter(layer, norm, states)).relu_()))
    return states if stack.layer_norm is None else stack.layer_norm(states)


def _attention(
    module: Any, states: Tensor, own: Packing, memory: Tensor, read: Packing, mask: Tensor
) -> Tensor:
    queries, keys, values = module.q_proj(states), module.k_proj(memory), module.v_proj(memory)
    return module.out_proj(attend(queries, keys, values, own, read, mask))


def _enter(layer: Any, norm: Any, states: Tensor) -> Tensor:
    return norm(states) if layer.normalize_before else states


def _leave(layer: Any, norm: Any, states: Tensor, branch: Tensor) -> Tensor:
    # In place, since no gradient needs the branch. The sum is in fp32 under autocast too.
    states = layer.dropout_module(branch.float()).add_(states)
    return states if layer.normalize_before else norm(states)
