"""Iterative refinement of a conditional masked language model, with fairseq's rules."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from amortized_nmt.search.batching import pad, run_in_batches
from amortized_nmt.search.groups import group_winners
from amortized_nmt.search.network import EncodedSources, Network
from amortized_nmt.search.scoring import whole_sentence_budget
from amortized_nmt.search.stepwise import require_finite
from amortized_nmt.search.sublayers import Sublayer
from amortized_nmt.tokens import BOS, EOS, MASK, PAD, RESERVED_IDS, Candidate, LengthCap, Tokens, length_cap

ENDS = 2  # the length head counts BOS and EOS
LONGEST = 255 - ENDS


class Refined(NamedTuple):
    candidates: list[Candidate]  # one for each length, best first; `forward` sums its tokens' confidences
    predicted_length: int  # before it was made legal


class _Source(NamedTuple):
    states: Tensor  # the encoder's, (length, width)
    predicted_length: int


def masked_canvas(lengths: Tensor) -> Tensor:
    """(...) -> (..., longest + 2): BOS, a MASK for each token, EOS, then PAD."""
    columns, last = torch.arange(int(lengths.max()) + ENDS, device=lengths.device), lengths[..., None]
    canvas = torch.where(columns <= last, MASK, torch.where(columns == last + 1, EOS, PAD))
    canvas[..., 0] = BOS
    return canvas


def least_sure(confidences: Tensor, words: Tensor, done: int, passes: int) -> Tensor:
    """Where to mask again after `done` passes: the share 1 − done / passes of `words`, rounded down."""
    counts = (words.sum(dim=-1, keepdim=True).float() * (1 - done / passes)).long()
    return confidences.masked_fill(~words, math.inf).argsort(dim=-1, stable=True).argsort(dim=-1) < counts


def refine(
    network: Network,
    sources: Sequence[Tokens],
    passes: int,
    length_beam: int = 1,
    batch_tokens: int | None = None,
    cap: LengthCap = length_cap,
) -> list[Refined]:
    """Decode `length_beam` lengths around the predicted one, and rank them by mean confidence."""
    budget = whole_sentence_budget(network, batch_tokens)
    texts = [source for source in sources if source]
    # Everything is encoded first, so that the passes run on batches of one target length.
    encoded = run_in_batches(
        lambda batch: _encode(network, [texts[index] for index in batch]),
        [len(text) + 1 for text in texts],
        budget,
    )
    offsets = range(-(length_beam // 2), length_beam - length_beam // 2)
    lengths = [
        [max(1, min(each.predicted_length + offset, cap(len(text)), LONGEST)) for offset in offsets]
        for text, each in zip(texts, encoded, strict=True)
    ]

    def run(batch: list[int]) -> list[Refined]:
        context = _context(network, [encoded[index].states for index in batch])
        wanted = torch.tensor([lengths[index] for index in batch], device=network.device)
        lists = _refine_batch(network, context, wanted, passes)
        return [Refined(found, encoded[at].predicted_length) for at, found in zip(batch, lists, strict=True)]

    found = iter(run_in_batches(run, [(each[-1] + ENDS) * length_beam for each in lengths], budget))
    return [next(found) if source else Refined([Candidate([], 0.0)], 0) for source in sources]


def first_pass_scores(network: Network, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> list[float]:
    """log p(target | source, its length) when every token is masked."""

    def run(batch: list[int]) -> list[float]:
        wanted = [targets[index] for index in batch]
        canvas = masked_canvas(torch.tensor(list(map(len, wanted)), device=network.device))
        context = network.encode(pad([sources[index] for index in batch], network.device))
        words = canvas == MASK
        states = _states(network, context, canvas[:, None])[:, 0][words]
        tokens = pad(wanted, network.device)[words[:, 1:]]
        return network.scores_in_place(states, tokens, words).sum(dim=1).tolist()

    sizes = [max(len(source), len(target)) + ENDS for source, target in zip(sources, targets, strict=True)]
    return run_in_batches(run, sizes, whole_sentence_budget(network))


def _encode(network: Network, sources: list[Tokens]) -> list[_Source]:
    assert network.length_head is not None
    padded = pad(sources, network.device)
    real = padded != PAD
    states = network.encoder_states(network.source_embeddings[padded], real)
    means = (states.float() * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True)
    lengths = ((means @ network.length_head.T).argmax(dim=1) - ENDS).clamp_(min=0)
    return list(map(_Source, states[real].split([len(source) + 1 for source in sources]), lengths.tolist()))


def _context(network: Network, states: list[Tensor]) -> EncodedSources:
    """The sources' keys and values, made once for all passes and lengths."""
    lengths = torch.tensor(list(map(len, states)), device=network.device)[:, None]
    real = torch.arange(max(map(len, states)), device=network.device) < lengths
    return network.keys_and_values(pad_sequence(states, batch_first=True), real)


def _refine_batch(
    network: Network, context: EncodedSources, lengths: Tensor, passes: int
) -> list[list[Candidate]]:
    canvas = masked_canvas(lengths)  # (sentences, lengths, positions)
    words, confidences = canvas == MASK, torch.zeros(canvas.shape, device=canvas.device)
    for done in range(passes):
        _fill(network, context, canvas, confidences, least_sure(confidences, words, done, passes))
    blank = (network.is_blank[canvas] | ~words).all(dim=2, keepdim=True)
    first = torch.arange(canvas.shape[2], device=canvas.device) == 1
    _fill(network, context, canvas, confidences, blank & first, needs_text=True)
    require_finite(confidences)
    lists = []
    for rows, sizes, totals in zip(
        canvas.tolist(), lengths.tolist(), confidences.sum(2).tolist(), strict=True
    ):
        by_length = {
            size: Candidate(row[1 : 1 + size], total)
            for row, size, total in zip(rows, sizes, totals, strict=True)
        }
        lists.append(sorted(by_length.values(), key=lambda each: -each.forward / (len(each.tokens) + ENDS)))
    return lists


def _fill(
    network: Network,
    context: EncodedSources,
    canvas: Tensor,
    confidences: Tensor,
    masked: Tensor,
    needs_text: bool = False,
) -> None:
    """One pass, in place. Only the `masked` positions go through the output layer."""
    if not masked.any():
        return
    states = _states(network, context, canvas.masked_fill_(masked, MASK))[masked]
    scores, tokens = [], []
    for block in states.split(network.output_block_rows):
        options = network.log_probabilities(block)
        options[:, :RESERVED_IDS] = -math.inf
        if needs_text:
            options.masked_fill_(network.is_blank, -math.inf)
        score, token = group_winners(options, network.groups, 1)
        scores.append(score[:, 0])
        tokens.append(token[:, 0].clamp_(max=network.vocabulary_size - 1))
    canvas[masked], confidences[masked] = torch.cat(tokens), torch.cat(scores)


def _states(network: Network, context: EncodedSources, canvas: Tensor) -> Tensor:
    """A sentence's lengths read its source together, and each attends to itself alone."""
    sentences, lengths, positions = canvas.shape
    attend = network.attention_within(canvas.flatten(0, 1) != PAD)

    def attend_within(layer: int, attention: Sublayer, states: Tensor) -> Tensor:
        apart = states.reshape(sentences * lengths, positions, -1)
        return attend(attention, apart).reshape(states.shape)

    places = network.positions(positions).repeat(lengths, 1)
    return network.decode(canvas.flatten(1), places, context, attend_within).unflatten(1, canvas.shape[1:])
