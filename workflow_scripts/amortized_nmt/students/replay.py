"""The replay buffer of Q learning: where trajectories come from, and how they become batches."""

import random
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import torch

from amortized_nmt.corpus.text import chunks
from amortized_nmt.errors import UserError
from amortized_nmt.language_term import LanguageTerm
from amortized_nmt.pseudo.trajectories import with_rewards
from amortized_nmt.search.batching import pad
from amortized_nmt.search.network import Network
from amortized_nmt.search.stepwise import greedy, sample
from amortized_nmt.settings.training import QLearning
from amortized_nmt.stored.trajectories import STEP, Trajectory, TrajectoryFile, boundaries
from amortized_nmt.students.fine_tuning import ROLLOUT_CHUNK
from amortized_nmt.students.sized_dataset import SizedDataset
from amortized_nmt.tokens import PAD, Tokens
from amortized_nmt.training import distributed
from amortized_nmt.training.task import Batch

HOTTEST_SAMPLE = 1.5


class Experience(NamedTuple):
    source: Tokens
    steps: Trajectory
    anchor: Trajectory | None  # the forward teacher's greedy one for this source


class Replay:
    """Every draw is seeded by the round, so the buffer and its round are all the state there is."""

    def __init__(
        self,
        sources: Any,
        stored: Mapping[str, Path],
        teachers: tuple[Network, Network],
        settings: QLearning,
        seed: int,
        language: LanguageTerm | None = None,
    ) -> None:
        """`sources` is fairseq's dataset of the training sources, and `stored` has a file for each kind."""
        self.sources, self.teachers, self.settings, self.seed = sources, teachers, settings, seed
        self.language = language
        self.stored = {kind: TrajectoryFile(stored[kind]) for kind in settings.stored_kinds}
        for kind, file in self.stored.items():
            if len(file) != len(sources):
                raise UserError(
                    f"{stored[kind]} has {len(file):,} trajectories for {len(sources):,} training sources"
                )
        self.buffer: deque[tuple[int, Trajectory]] = deque(maxlen=settings.buffer_trajectories)  # by sentence
        self.rounds = 0

    def collect(self, round_number: int, policy: Network) -> None:
        """Add this round's trajectories, unless they are there already. The oldest make room."""
        if round_number <= self.rounds:
            return
        draws, count = random.Random(f"{self.seed} collect {round_number}"), self.settings.round_trajectories
        names, shares = zip(*self.settings.shares, strict=True)
        plan = [
            (draws.randrange(len(self.sources)), kind, draws.getrandbits(64))
            for kind in draws.choices(names, shares, k=count)
        ]
        rollouts = iter(
            distributed.in_parallel(
                lambda own: [
                    steps for chunk in chunks(own, ROLLOUT_CHUNK) for steps in self._roll_out(policy, chunk)
                ],
                [each for each in plan if each[1] not in self.stored],
            )
        )
        for sentence, kind, _ in plan:
            self.buffer.append(
                (sentence, self.stored[kind][sentence] if kind in self.stored else next(rollouts))
            )
        self.rounds = round_number

    def _roll_out(self, policy: Network, plan: Sequence[tuple[int, str, int]]) -> list[Trajectory]:
        sources = [self._source(sentence) for sentence, _, _ in plan]
        streams = {
            place: random.Random(seed) for place, (_, kind, seed) in enumerate(plan) if kind == "q_sample"
        }
        temperatures = [stream.uniform(0, HOTTEST_SAMPLE) for stream in streams.values()]
        # Q and the logits differ by a constant in each state, so they have the same softmax.
        sampled = iter(
            sample(policy, [sources[place] for place in streams], list(streams.values()), temperatures)
        )
        best = iter(greedy(policy, [source for place, source in enumerate(sources) if place not in streams]))
        outputs = [next(sampled if place in streams else best).tokens for place in range(len(plan))]
        return with_rewards(*self.teachers, sources, outputs, self.language)

    def draw(self, round_number: int) -> list[Experience]:
        """What a round trains on: `replays` times its new trajectories, or all of a smaller buffer."""
        count = min(len(self.buffer), self.settings.replays * self.settings.round_trajectories)
        drawn = random.Random(f"{self.seed} draw {round_number}").sample(list(self.buffer), count)
        anchors = self.stored.get("teacher_greedy")
        return [
            Experience(self._source(sentence), steps, anchors[sentence] if anchors else None)
            for sentence, steps in drawn
        ]

    def _source(self, sentence: int) -> Tokens:
        return self.sources[sentence][:-1].tolist()

    def resume_state(self) -> dict[str, Any]:
        steps = bytearray().join(steps.data for _, steps in self.buffer)
        sentences = torch.tensor([sentence for sentence, _ in self.buffer])
        return {
            "rounds": self.rounds,
            "sentences": sentences,
            "steps": torch.frombuffer(steps, dtype=torch.uint8),
        }

    def restore(self, state: dict[str, Any]) -> None:
        steps = state["steps"].numpy().view(STEP)
        trajectories = (steps[start:end].copy() for start, end in pairwise(boundaries(steps)))
        self.buffer.extend(zip(state["sentences"].tolist(), trajectories, strict=True))
        self.rounds = state["rounds"]


class TrajectoryBatches(SizedDataset[Experience]):
    def __init__(self, items: list[Experience]) -> None:
        super().__init__(items, numpy.array([(len(each.source) + 1, len(each.steps)) for each in items]))

    def collater(self, rows: list[tuple[int, Experience]]) -> Batch:
        indices, experiences = zip(*rows, strict=True)
        steps = numpy.zeros((len(rows), max(len(each.steps) for each in experiences)), STEP)
        steps["token"] = PAD
        anchor_rewards = numpy.zeros((len(rows), 2), numpy.float32)
        for row, (_, own, anchor) in enumerate(experiences):
            steps[row, : len(own)] = own
            if anchor is not None:
                anchor_rewards[row] = anchor["forward"].sum(), anchor["reverse"][-1]
        return {
            "id": torch.tensor(indices),
            "sources": pad([each.source for each in experiences], torch.device("cpu")),
            "source_lengths": torch.tensor([len(each.source) for each in experiences]),  # without EOS
            "target": torch.from_numpy(steps["token"].astype(numpy.int64)),
            "forward_rewards": torch.from_numpy(steps["forward"].copy()),
            "reverse_rewards": torch.from_numpy(steps["reverse"].copy()),
            "anchor_rewards": torch.from_numpy(anchor_rewards),  # forward, reverse
        }
