"""`il`: one-step-deviation imitation learning.

One teacher-forced pass over a prefix sequence ŷ gives the student's distributions A_t = A(· | x, ŷ_<t).
The frozen teachers read each as the mean of their embeddings, A_t · E, and the loss is

    forward energy   −Σ_t A_t · log p_f(· | A_1 … A_{t−1}, x)
  + γ · reverse energy   −Σ_s log p_r(x_s | x_<s, A_1 … A_T).

A language model adds γ′ times its own forward energy. With one-hot A, that is −R(x, ŷ).
"""

import random
from typing import Any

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
    context = forward.encode(sources if forward.encoder_layers else torch.full_like(sources[:, :1], EOS))
    states = forward.decode_embedded(inputs, context, forward.attend_causally)
    return -(soft * _logits(forward, rows_of(states, real)).log_softmax(dim=1)).sum()


def reverse_energy(reverse: Network, sources: Tensor, soft: Tensor, real: Tensor) -> Tensor:
    """Summed over the batch. The soft sequence is the reverse teacher's encoder input."""
    encoded = reverse.encode_embedded(in_place((soft @ reverse.source_embeddings).float(), real), real)
    positions = reverse.positions(sources.shape[1])
    states = reverse.decode(shifted(sources), positions, encoded, reverse.attend_causally)
    wanted = sources != PAD
    logits = _logits(reverse, rows_of(states, wanted))
    return functional.cross_entropy(logits, rows_of(sources, wanted), ignore_index=PAD, reduction="sum")


def _logits(teacher: Network, states: Tensor) -> Tensor:
    return (states @ teacher.output[:, : teacher.vocabulary_size]).float()


class Energy(SummedCriterion):
    terms = ("forward_energy", "reverse_energy", "own_prefixes")

    def forward(self, model: Any, batch: Batch) -> Any:
        task: ImitationTask = self.task
        sources, prefixes = batch["net_input"]["src_tokens"], batch["target"]
        if batch.get("own_prefixes"):
            with torch.autocast(task.device.type, enabled=False):
                outputs = greedy(task.network_of(model), unpad(sources))
            prefixes = pad([output.tokens for output in outputs], task.device)
        real = prefixes != PAD
        features = state_rows(model, sources, shifted(prefixes))
        soft = zero_at_padding(model.output_layer(features).float().softmax(dim=1), real)
        there = forward_energy(task.forward.network, sources, soft, real)
        back = reverse_energy(task.reverse.network, sources, soft, real)
        own = real.sum() * bool(batch.get("own_prefixes"))
        loss = there + task.lesson.gamma * back
        if task.language:
            loss = loss + task.language.weight * forward_energy(
                task.language.model.network, sources, soft, real
            )
        return self.outcome(loss, prefixes, forward_energy=there, reverse_energy=back, own_prefixes=own)


class ImitationTask(FineTuningTask):
    """Its data is the BSR pseudo-corpus."""

    settings: Imitation
    settings_block = "il.training"
    criterion = Energy

    def __init__(self, config: Any, job: Job, settings: Imitation, lesson: Lesson) -> None:
        super().__init__(config, job, settings, lesson)
        if self.language:
            self.forward.require_same_vocabulary(self.language.model)

    def prepare_update(self, batches: list[Batch], update: int, model: nn.Module) -> None:
        """Each minibatch's ŷ is the student's own greedy output with probability p, else BSR's."""
        coin = random.Random(f"{self.job.seed} {update}")
        for batch in batches:
            batch["own_prefixes"] = coin.random() < self.settings.p
