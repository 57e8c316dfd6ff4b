"""`il`: one-step-deviation imitation learning.

One teacher-forced pass over a prefix sequence ŷ gives the student's distributions A_t = A(· | x, ŷ_<t).
The frozen teachers read each as the mean of their embeddings, A_t · E, and the loss is

    forward energy   −Σ_t A_t · log p_f(· | A_1 … A_{t−1}, x)
  + γ · reverse energy   −Σ_s log p_r(x_s | x_<s, A_1 … A_T).

A language model adds γ′ times its own forward energy. With one-hot A, that is −R(x, ŷ).
"""

import random
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.search.batching import pad, unpad
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import shifted
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.training import Imitation
from amortized_nmt.students.fine_tuning import FineTuningTask, Lesson
from amortized_nmt.tokens import EOS, PAD
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.real_tokens import in_place, rows_of, state_rows, zero_at_padding
from amortized_nmt.training.task import Batch, Job


def forward_energy(forward: Network, sources: Tensor, soft: Tensor, real: Tensor) -> Tensor:
    """Summed over the batch. `soft` has the `rows_of` the distributions, and any padding's are 0."""
    embedded = in_place((soft @ forward.target_embeddings).float(), real)
    first = forward.target_embeddings[EOS].expand(len(real), 1, -1)
    inputs = torch.cat([first, embedded[:, :-1]], dim=1) + forward.positions(real.shape[1])
    sources = sources.masked_fill(_first(sources) & (sources == PAD), EOS)
    context = forward.encode(sources if forward.encoder_layers else torch.full_like(sources[:, :1], EOS))
    states = forward.decode_embedded(inputs, context, forward.attend_causally)
    return -(soft * _logits(forward, rows_of(states, real)).log_softmax(dim=1)).sum()


def reverse_energy(reverse: Network, sources: Tensor, soft: Tensor, real: Tensor) -> Tensor:
    """Summed over the batch. The soft sequence is the reverse teacher's encoder input."""
    embedded = in_place((soft @ reverse.source_embeddings).float(), real)
    encoded = reverse.encode_embedded(embedded, real | _first(real))
    positions = reverse.positions(sources.shape[1])
    states = reverse.decode(shifted(sources), positions, encoded, reverse.attend_causally)
    wanted = sources != PAD
    logits = _logits(reverse, rows_of(states, wanted))
    return functional.cross_entropy(logits, rows_of(sources, wanted), ignore_index=PAD, reduction="sum")


def _first(padded: Tensor) -> Tensor:
    """A teacher reads the first position even of a row of padding: attention to nothing would be NaN."""
    return torch.arange(padded.shape[1], device=padded.device) == 0


def _logits(teacher: Network, states: Tensor) -> Tensor:
    return (states @ teacher.output[:, : teacher.vocabulary_size]).float()


class Energy(SummedCriterion):
    terms = ("forward_energy", "reverse_energy", "own_prefixes")
    padding: ClassVar[Mapping[str, float]] = {"sources": PAD, "target": PAD}

    def __init__(self, task: "ImitationTask") -> None:
        super().__init__(task)
        self._teachers = [task.forward, task.reverse, *([task.language.model] if task.language else [])]
        self._tables: dict[int, Tensor] = {}

    def is_padded(self) -> bool:
        """A bucket could be longer than a teacher's learned positions."""
        return not any(each.description.architecture.get("learned_positions") for each in self._teachers)

    def tensors(self, batch: Batch) -> dict[str, Tensor]:
        task: ImitationTask = self.task
        sources, prefixes, own = batch["net_input"]["src_tokens"], batch["target"], batch.get("own_prefixes")
        if own:
            with torch.autocast(task.device.type, enabled=False):
                outputs = greedy(task.network_of(task.student), unpad(sources))
            prefixes = pad([output.tokens for output in outputs], sources.device)
        return {"sources": sources, "target": prefixes, "own": torch.tensor(bool(own))}

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        task: ImitationTask = self.task
        sources, real = tensors["sources"], tensors["target"] != PAD
        for teacher in self._teachers:  # a graph holds the address of a table, which is replaced as it grows
            table = teacher.network.positions(max(sources.shape[1], real.shape[1]))
            self._tables[table.data_ptr()] = table
        features = state_rows(model, sources, shifted(tensors["target"]))
        soft = zero_at_padding(model.output_layer(features).float().softmax(dim=1), real)
        there = forward_energy(task.forward.network, sources, soft, real)
        back = reverse_energy(task.reverse.network, sources, soft, real)
        loss = there + task.lesson.gamma * back
        if task.language:
            loss = loss + task.language.weight * forward_energy(
                task.language.model.network, sources, soft, real
            )
        own = real.sum() * tensors["own"]
        return loss, {"forward_energy": there, "reverse_energy": back, "own_prefixes": own}


class ImitationTask(FineTuningTask):
    """Its data is the BSR pseudo-corpus."""

    settings: Imitation
    settings_block = "il.training"
    criterion = Energy

    def __init__(self, config: Any, job: Job, settings: Imitation, lesson: Lesson) -> None:
        super().__init__(config, job, settings, lesson)
        if self.language:
            self.forward.require_same_vocabulary(self.language.model)

    def build_model(self, config: Any, from_checkpoint: bool = False) -> nn.Module:
        self.student = super().build_model(config)
        return self.student

    def prepare_update(self, batches: list[Batch], update: int, model: nn.Module) -> None:
        """Each minibatch's ŷ is the student's own greedy output with probability p, else BSR's."""
        coin = random.Random(f"{self.job.seed} {update}")
        for batch in batches:
            batch["own_prefixes"] = coin.random() < self.settings.p
