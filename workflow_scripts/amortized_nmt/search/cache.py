"""The decoder's self-attention cache, in which no beam has a copy of its own."""

import torch
from torch import Tensor

from amortized_nmt.search.kernels import Keys
from amortized_nmt.search.network import Network
from amortized_nmt.search.sublayers import Sublayer

_THINNING_AGE = 4  # steps, after which about a quarter of a wide beam's rows still have descendants


class PathCache:
    """For the kernels: each step has its keys and values, and a beam has the rows of its ancestors among
    them. A step is copied only once, to drop the rows that are no longer any beam's."""

    def __init__(self, network: Network, sentences: int) -> None:
        self._network = network
        self._steps: list[list[Tensor]] = [[] for _ in network.decoder_layers]
        self._paths = torch.empty(sentences, 1, 0, dtype=torch.int32)  # (sentences, beams, length)

    def add_step(self, tokens: Tensor) -> None:
        self._tokens, (sentences, beams) = tokens, tokens.shape
        own = torch.arange(sentences * beams, dtype=torch.int32).view(sentences, beams, 1)
        self._paths = torch.cat([self._paths, own], dim=2)
        if beams > 1 and (step := self._paths.shape[2] - 1 - _THINNING_AGE) >= 0:
            kept, self._paths[..., step] = self._paths[..., step].unique(return_inverse=True)
            for steps in self._steps:
                steps[step] = steps[step].index_select(0, kept)

    def attend(self, layer: int, attention: Sublayer, states: Tensor) -> Tensor:
        sentences, beams, width = states.shape
        steps = self._steps[layer]
        steps.append(torch.empty(sentences * beams, 2 * width))
        keys = Keys(
            len(steps),
            stored=steps[-1],
            steps=steps,
            paths=self._paths,
            alike=None if layer else self._tokens,
        )
        return self._network.run_fused(states, attention, keys)

    def follow(self, parents: Tensor) -> None:
        self._paths = self._paths.gather(1, parents[..., None].expand(-1, -1, self._paths.shape[2]))

    def keep(self, sentences: Tensor) -> None:
        self._paths = self._paths.index_select(0, sentences)


class OffsetCache(PathCache):
    """The same for a GPU's kernels, which have no table of steps: a path holds each ancestor's offset in
    memory from the first step's keys."""

    def __init__(self, network: Network, sentences: int) -> None:
        self._network = network
        self._stored: list[Tensor] = []  # for each step, (rows, layers, 2 * width)
        self._paths = torch.empty(sentences, 1, 0, dtype=torch.long, device=network.device)

    def add_step(self, tokens: Tensor) -> None:
        network, (sentences, beams) = self._network, tokens.shape
        stored = network.output.new_empty(sentences * beams, len(network.decoder_layers), 2 * network.width)
        self._stored.append(stored)
        first = (stored.data_ptr() - self._stored[0].data_ptr()) // stored.element_size()
        own = torch.arange(first, first + stored.numel(), stored.stride(0), device=network.device)
        self._paths = torch.cat([self._paths, own.view(sentences, beams, 1)], dim=2)

    def attend(self, layer: int, attention: Sublayer, states: Tensor) -> Tensor:
        keys = Keys(len(self._stored), stored=self._stored[0][0, layer], paths=self._paths)
        return self._network.run_fused(states, attention, keys)


class PrefixCache:
    """Keys and values of the tokens that a sentence's beams have produced, each stored once.

    Beams share most of their prefixes. So a beam does not own a row of the cache, to be copied
    whenever beams are reordered: it owns a row of `visible`, which marks its ancestors among the
    sentence's nodes. All beams of a sentence then attend in one matrix product. Room is allocated
    several steps ahead, and nodes that no beam sees are dropped when it runs out.
    """

    def __init__(self, network: Network, sentences: int, beam: int) -> None:
        self.network = network
        self.headroom = max(3 * beam, 32)
        self.nodes = self._allocate(sentences, self.headroom)  # (layers, sentences, room, 2 * width)
        self.visible = torch.ones(sentences, 1, 0, dtype=torch.bool, device=network.device)  # by beam, node
        self._mask: Tensor  # set by each step

    def add_step(self, tokens: Tensor) -> None:
        """Give each beam a new node, which `attend` then fills layer by layer."""
        sentences, beams, used = self.visible.shape
        if used + beams > self.nodes.shape[2]:
            self._compact(torch.arange(sentences, device=self.network.device))
        own = torch.eye(beams, dtype=torch.bool, device=self.network.device).expand(sentences, -1, -1)
        self.visible = torch.cat([self.visible, own], dim=2)
        self._mask = self.network.attention_mask(self.visible)[:, None]
        self.nodes[:, :, self.visible.shape[2] : self._mask.shape[3]] = 0  # a mask does not hide a NaN

    def attend(self, layer: int, attention: Sublayer, states: Tensor) -> Tensor:
        (_, beams, used), (queries, keys_values) = self.visible.shape, attention.queries_and_keys(states)
        self.nodes[layer, :, used - beams : used] = keys_values
        attended = self.network.attend(queries, self.nodes[layer, :, : self._mask.shape[3]], self._mask)
        return attention.finish(attended, states)

    def follow(self, parents: Tensor) -> None:
        """Beam `i` of sentence `s` now continues what was beam `parents[s, i]`."""
        self.visible = self.visible.gather(1, parents[..., None].expand(-1, -1, self.visible.shape[2]))

    def keep(self, sentences: Tensor) -> None:
        self.visible = self.visible.index_select(0, sentences)
        self._compact(sentences)

    def _compact(self, sentences: Tensor) -> None:
        """`sentences` gives, for each row of `visible`, its row in `nodes`."""
        seen = self.visible.any(dim=1)
        count = int(seen.sum(dim=1).max())
        survivors = seen.byte().argsort(dim=1, descending=True, stable=True)[:, :count]
        self.visible = self.visible.gather(2, survivors[:, None].expand(-1, self.visible.shape[1], -1))
        rows = (sentences[:, None] * self.nodes.shape[2] + survivors).flatten()
        nodes = self._allocate(len(sentences), count + self.headroom)
        for new, old in zip(nodes, self.nodes, strict=True):
            new[:, :count] = old.flatten(0, 1).index_select(0, rows).unflatten(0, (-1, count))
        self.nodes = nodes

    def _allocate(self, sentences: int, room: int) -> Tensor:
        shape = (
            len(self.network.decoder_layers),
            sentences,
            self.network.padded_keys(room),
            2 * self.network.width,
        )
        return torch.empty(shape, dtype=self.network.dtype, device=self.network.device)
