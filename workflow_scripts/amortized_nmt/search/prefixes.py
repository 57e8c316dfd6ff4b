"""A batch of growing translations, and the rules on what may come next."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from amortized_nmt.search.batching import pad
from amortized_nmt.search.cache import OffsetCache, PathCache, PrefixCache
from amortized_nmt.search.groups import best_totals
from amortized_nmt.search.network import Network
from amortized_nmt.search.ragged import integers
from amortized_nmt.tokens import BOS, EOS, PAD, UNK, LengthCap, Tokens


def forbid_illegal(scores: Tensor, has_text: Tensor, room: Tensor | None, is_blank: Tensor) -> Tensor:
    """Set to -inf, in place, the tokens that may not come next. `scores` is (..., vocabulary).

    `has_text` says if a prefix holds more than blanks, and `room` how many more tokens it may take
    before EOS. None stands for a room of 2 or more everywhere.
    """
    for token in (BOS, PAD, UNK):
        scores[..., token] = -math.inf
    if room is None:
        scores[..., EOS].masked_fill_(~has_text, -math.inf)
        return scores
    end = scores[..., EOS].masked_fill(~has_text & (room > 0), -math.inf)
    scores.masked_fill_((~has_text & (room == 1))[..., None] & is_blank[: scores.shape[-1]], -math.inf)
    scores.masked_fill_((room == 0)[..., None], -math.inf)
    scores[..., EOS] = end
    return scores


def caps_of(source_lengths: Tensor, cap: LengthCap) -> Tensor:
    """An empty source has a cap of 0, and so an empty translation."""
    return torch.tensor([0, *map(cap, range(1, int(source_lengths.max()) + 1))])[source_lengths]


class Prefixes:
    """For each unfinished sentence, the same number of prefixes, all of the same length."""

    def __init__(
        self, network: Network, sources: Sequence[Tokens] | Tensor, beam: int, cap: LengthCap | Tensor
    ) -> None:
        """Sources that are already padded come with a tensor of each one's cap."""
        self.network = network
        count, device = len(sources), network.device
        if not isinstance(cap, Tensor):
            assert not isinstance(sources, Tensor)
            cap = caps_of(integers(map(len, sources), torch.device("cpu")), cap)
        self._smallest_cap, self.largest_cap = torch.stack(cap.aminmax()).tolist()
        self._caps = cap.to(device, torch.long)
        self._sources = network.encode(sources if isinstance(sources, Tensor) else pad(sources, device))
        if network.fused and network.folds(beam):
            self._sources = network.fold(self._sources)
        paths = OffsetCache if network.gpu else PathCache
        self._cache = paths(network, count) if network.fused else PrefixCache(network, count, beam)
        self._has_text = torch.zeros(count, 1, dtype=torch.bool, device=device)
        self.sentences = torch.arange(count, device=device)  # the place of each in `sources`
        self.tokens = torch.full((count, 1, 1), EOS, device=device)  # (sentences, beams, 1 + length)
        self.scores = torch.zeros(count, 1, device=device)  # (sentences, beams)

    @property
    def length(self) -> int:
        return self.tokens.shape[2] - 1

    def advance(self) -> Tensor:
        """Run the decoder on each prefix's last token: (sentences, beams, width)."""
        self._cache.add_step(tokens := self.tokens[..., -1])
        position = self.network.positions(self.length + 1)[self.length]
        return self.network.decode(tokens, position, self._sources, self._cache.attend)

    def next_token_scores(self, states: Tensor, block: slice = slice(None)) -> Tensor:
        """Log-probabilities for a block of sentences, (sentences, beams, vocabulary), -inf where illegal."""
        states, has_text = states[block], self._has_text[block]
        scores = self.network.log_probabilities(states.flatten(0, 1)).unflatten(0, states.shape[:2])
        room = None if self.length + 1 < self._smallest_cap else self._caps[block, None] - self.length
        return forbid_illegal(scores, has_text, room, self.network.is_blank)

    def best_extensions(self, count: int, endings: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Advance, and give the scores, parent beams and tokens of each sentence's best, in order.

        With `endings`, (sentences, beams), EOS is not among them, and each beam's score with it goes there.
        One that is no better than all of them may be given as -inf.
        """
        network, states = self.network, self.advance()
        alone = states.shape[2] == network.width  # an ensemble's states are wider
        if network.gpu and alone:
            search, apart = (
                (self.scores, self._has_text, self._caps - self.length),
                None if endings is None else EOS,
            )
            chosen = network.gpu.output.choose(states, count, apart, search, network.output_block_rows)
            if endings is not None:
                endings.copy_(chosen.picked)
            return chosen[:3]
        if network.kernels and alone:
            rules = self._has_text, self._caps - self.length, network.is_blank
            scores, places = network.kernels.best_extensions(
                states, network.packed_output, self.scores, *rules, count, endings
            )
        else:
            rows, found = max(1, network.output_block_rows // states.shape[1]), []
            for block in (slice(start, start + rows) for start in range(0, len(states), rows)):
                options = self.next_token_scores(states, block)
                if endings is not None:
                    endings[block] = self.scores[block] + options[..., EOS]
                    options[..., EOS] = -math.inf
                found.append(best_totals(options, self.scores[block], network.groups, count))
            scores, places = (torch.cat(part) for part in zip(*found, strict=True))
        return scores, places // network.output.shape[1], places % network.output.shape[1]

    def extend(
        self, tokens: Tensor, scores: Tensor, unfinished: Tensor | None = None, parents: Tensor | None = None
    ) -> None:
        """Append `tokens` (sentences, beams) to the prefixes `parents`, and let finished sentences go."""
        if parents is not None:
            self.tokens = self.tokens.gather(1, parents[..., None].expand(-1, -1, self.tokens.shape[2]))
            self._has_text = self._has_text.gather(1, parents)
            self._cache.follow(parents)
        self.tokens = torch.cat([self.tokens, tokens[..., None]], dim=2)
        self._has_text = self._has_text | ~self.network.is_blank[tokens]
        self.scores = scores
        if unfinished is not None and len(kept := unfinished.nonzero()[:, 0]) < len(self.sentences):
            self.keep(kept)

    def keep(self, rows: Tensor) -> None:
        """Go on with these sentences, in this order. One that is named twice can then grow in two ways."""
        self.sentences, self.tokens, self.scores = self.sentences[rows], self.tokens[rows], self.scores[rows]
        self._caps, self._has_text = self._caps[rows], self._has_text[rows]
        if len(rows):
            self._sources = self.network.select(self._sources, rows)
            self._cache.keep(rows)
