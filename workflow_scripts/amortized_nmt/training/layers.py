"""The layers of fairseq's transformer, on its own modules, in the forms that `arguments.py` can ask for.

States are (tokens, width). The caller says how they attend, and so whether they are packed or padded.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from amortized_nmt.training.dropout import BitsDropout

Apply = Callable[[Any, Tensor], Tensor]
"""(one of fairseq's modules, states) -> states"""


def run_layers(stack: Any, embedded: Tensor, linear: Apply, within: Apply, across: Apply | None) -> Tensor:
    """The encoder or the decoder. `within` and `across` are its attentions, up to their output projection."""
    states = stack.dropout_module(embedded)
    for layer in stack.layers:
        attentions = [(within, layer.self_attn, layer.self_attn_layer_norm)]
        if across:
            attentions.append((across, layer.encoder_attn, layer.encoder_attn_layer_norm))
        for attend, module, norm in attentions:
            read = attend(module, _enter(layer, norm, states))
            states = _leave(layer, norm, states, linear(module.out_proj, read))
        norm = layer.final_layer_norm
        hidden = linear(layer.fc1, _enter(layer, norm, states)).relu_()
        states = _leave(layer, norm, states, linear(layer.fc2, hidden))
    return states if stack.layer_norm is None else stack.layer_norm(states)


def _enter(layer: Any, norm: Any, states: Tensor) -> Tensor:
    return norm(states) if layer.normalize_before else states


def _leave(layer: Any, norm: Any, states: Tensor, branch: Tensor) -> Tensor:
    """The sum is in fp32 under autocast too."""
    dropout = layer.dropout_module
    states = dropout(branch, onto=states) if isinstance(dropout, BitsDropout) else states + dropout(branch)
    return states if layer.normalize_before else norm(states)
