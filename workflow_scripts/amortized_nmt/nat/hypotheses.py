"""Decode K hypotheses a sentence, keeping the gradient of every choice that the decoder makes.

log p(y_k) is the sum, over the length and every token filled in at any pass, of that choice's
log-probability under the distribution it was drawn from, given the canvas of that pass. Tokens that
are later masked again count too. Which ones are masked again follows from the choices, and adds nothing.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from amortized_nmt.nat.masked_model import length_logits, masked_states
from amortized_nmt.search.refinement import ENDS, least_sure, masked_canvas
from amortized_nmt.search.stepwise import draw_from
from amortized_nmt.settings.nat import MinimumRisk
from amortized_nmt.tokens import MASK, RESERVED_IDS, Tokens

_PROCESSOR_BLOCK_ROWS = 256  # so that a block's distributions stay in the cache


class Hypotheses(NamedTuple):
    outputs: list[Tokens]  # a sentence's K are adjacent
    log_probabilities: Tensor  # (sentences, K)


def roll_out(model: Any, encoded: Any, caps: Tensor, draws: Tensor, settings: MinimumRisk) -> Hypotheses:
    """`caps` is each sentence's most tokens.

    `draws` is uniform in (0, 1], (sentences, K, passes, longest cap + 2), and serves the choice at its pass
    and position. The first pass's BOS position serves the length.
    """
    sentences, count, passes, _ = draws.shape
    draws = draws.flatten(0, 1)
    lengths, totals = _choose_lengths(length_logits(model, encoded), caps, draws[:, 0, 0], settings)
    owners = torch.arange(sentences, device=caps.device).repeat_interleave(count)
    encoded = model.encoder.reorder_encoder_out(encoded, owners)
    canvas = masked_canvas(lengths)
    words, confidences = canvas == MASK, torch.zeros(canvas.shape, device=canvas.device)
    for done in range(passes):
        masked = least_sure(confidences, words, done, passes)
        if not masked.any():
            break
        states, places = masked_states(model, encoded, canvas, masked)
        tokens, chosen, confidences[places] = _choose_tokens(model, states, draws[:, done][places], settings)
        totals = totals + torch.zeros_like(confidences).index_put(places, chosen).sum(dim=1)
        canvas = canvas.index_put(places, tokens)
    outputs = [row[1 : 1 + length] for row, length in zip(canvas.tolist(), lengths.tolist(), strict=True)]
    return Hypotheses(outputs, totals.view(sentences, count))


def _choose_tokens(model: Any, states: Tensor, draws: Tensor, settings: MinimumRisk) -> list[Tensor]:
    """Tokens, their log-probabilities as choices, and how sure the model is of them, as in decoding."""
    rows, found = _PROCESSOR_BLOCK_ROWS if states.is_cpu else len(states), []
    for block, shares in zip(states.split(rows), draws.split(rows), strict=True):
        logits = model.decoder.output_layer(block).float()
        legal = torch.arange(logits.shape[1], device=logits.device) >= RESERVED_IDS
        tokens, chosen = choose(logits, legal, shares, settings)
        sure = chosen.detach() if settings.select == "argmax" else _log_share(logits.detach(), tokens)
        found.append((tokens, chosen, sure))
    return [torch.cat(part) for part in zip(*found, strict=True)]


def _choose_lengths(
    logits: Tensor, caps: Tensor, draws: Tensor, settings: MinimumRisk
) -> tuple[Tensor, Tensor]:
    if not logits.isfinite().all():
        raise FloatingPointError  # which the training loop reports as a NaN loss
    lengths = torch.arange(logits.shape[1], device=logits.device) - ENDS
    legal, count = (lengths >= 1) & (lengths <= caps[:, None]), len(draws) // len(caps)
    if settings.select == "argmax":
        likeliest = logits.masked_fill(~legal, -math.inf).topk(count, dim=1).indices
        return lengths[likeliest.flatten()], logits.log_softmax(dim=1).gather(1, likeliest).flatten()
    logits, legal = (each.repeat_interleave(count, dim=0) for each in (logits, legal))
    classes, chosen = choose(logits, legal, draws, settings)
    return lengths[classes], chosen


def choose(logits: Tensor, legal: Tensor, draws: Tensor, settings: MinimumRisk) -> tuple[Tensor, Tensor]:
    """A choice for each row, and its log-probability. Argmax has none, and takes the plain softmax's."""
    if settings.select == "argmax":
        choices = logits.detach().masked_fill(~legal, -math.inf).argmax(dim=1)
        return choices, _log_share(logits, choices)
    scores = logits + torch.where(legal, 0.0, -math.inf)
    if settings.select == "temperature":
        scores = scores / settings.temperature
    elif settings.select != "multinomial":
        scores = scores.masked_fill(_beyond_the_best(scores.detach(), settings), -math.inf)
    choices = draw_from(scores.detach(), draws)
    return choices, _log_share(scores, choices)


def _beyond_the_best(scores: Tensor, settings: MinimumRisk) -> Tensor:
    """By rank and not by a threshold, since scores tie often in bf16."""
    beyond = torch.ones_like(scores, dtype=torch.bool)
    if settings.select == "top_k":
        return beyond.scatter_(1, scores.topk(min(settings.top_k, scores.shape[1]), dim=1).indices, False)
    shares, order = scores.softmax(dim=1).sort(dim=1, descending=True, stable=True)
    return beyond.scatter_(1, order, shares.cumsum(dim=1) - shares >= settings.top_p)


def _log_share(scores: Tensor, choices: Tensor) -> Tensor:
    return scores.log_softmax(dim=1).gather(1, choices[:, None])[:, 0]
