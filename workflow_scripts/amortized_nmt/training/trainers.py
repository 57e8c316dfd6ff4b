"""fairseq's trainer with the task's optimiser, and for a GPU with an update that waits for it only once."""

import math
from typing import Any

import torch
from fairseq import utils as fairseq_utils
from fairseq.trainer import Trainer
from torch import Tensor, distributed

from amortized_nmt.search.batching import is_out_of_memory
from amortized_nmt.tokens import PAD
from amortized_nmt.training.graphs import Graphs, Tensors
from amortized_nmt.training.likelihood import PaddedLikelihood
from amortized_nmt.training.splitting import Batch, PassTooLargeError

_ALIGNMENT = 4  # numbers; kernels read aligned tensors faster


class TaskTrainer(Trainer):
    def _build_optimizer(self) -> None:
        """Loading a checkpoint calls this again."""
        super()._build_optimizer()
        wrapper = self.optimizer
        wrapper.optimizer = self.task.build_optimizer(self.get_model(), **wrapper.optimizer_config)
        self.lr_scheduler.step_update(0)

    def _set_seed(self) -> None:
        """fairseq's, without `torch.manual_seed`'s slow calls for kinds of device that are not there."""
        seed = self.task.job.seed + self.get_num_updates()
        torch.default_generator.manual_seed(seed)
        if self.cuda:
            torch.cuda.manual_seed(seed)


class GpuTrainer(TaskTrainer):
    """Gradients, and the sums that are logged, are views of one tensor that never moves.

    So a graph can add to them, and one kernel clears, shares or scales them all. A weight that the loss
    does not reach has a gradient of 0, as it has in fairseq with several devices.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._loss = self.get_criterion() if self.task.criterion else PaddedLikelihood(self.task)
        self._is_padded = self._loss.is_padded()
        self._names = ("loss", *self._loss.terms)
        self._weights = [each for each in self.get_model().parameters() if each.requires_grad]
        sizes = [each.numel() + -each.numel() % _ALIGNMENT for each in self._weights]
        self._whole = torch.zeros(sum(sizes) + len(self._names) + 1, device=self.device)
        self._flat, self._sums = self._whole[: sum(sizes)], self._whole[sum(sizes) :]  # the last is tokens
        self._gradients = [
            part[: weight.numel()].view(weight.shape)
            for weight, part in zip(self._weights, self._flat.split(sizes), strict=True)
        ]
        self.graphs = Graphs(self._padded_pass, self._loss.padding, self.device)

    def train_step(self, samples: list[Batch], raise_oom: bool = True) -> dict[str, float]:
        model, update = self.get_model(), self.get_num_updates()
        self._set_seed()
        if not model.training:
            model.train()
        self._whole.zero_()
        for batch in filter(None, samples):  # an empty one: this process has no share of the update
            self._pass_within_memory(batch)
        if self.data_parallel_world_size > 1:
            distributed.all_reduce(self._whole)
        norm = self._scale_gradients()
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            if weight.grad is not gradient:  # a task freezes a weight by taking its gradient away
                weight.grad = gradient
        self.task.optimizer_step(self.optimizer, model=model, update_num=update)
        *sums, tokens, size = torch.cat([self._sums, norm[None]]).tolist()  # the only wait
        if not math.isfinite(size):  # the weights are spoilt, but the job ends before they are saved
            raise FloatingPointError("gradients are NaN or infinite")
        self.set_num_updates(update + 1)
        logged = {name: total / tokens for name, total in zip(self._names, sums, strict=True)}
        if not self.task.criterion:
            logged["loss"] /= math.log(2)  # fairseq's own criterion logs bits
        return logged | {"sample_size": tokens}

    def _pass_within_memory(self, batch: Batch) -> None:
        try:
            if self._is_padded:
                return self.graphs.run(self._loss.tensors(batch))
            with self.task.in_precision():
                on_device = fairseq_utils.apply_to_sample(
                    lambda each: each.to(self.device, non_blocking=True), batch
                )
                loss, tokens, logged = self._loss(self.get_model(), on_device)
            return self._accumulate(loss, logged, tokens)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        self.graphs.forget()
        raise PassTooLargeError(batch)  # outside the handler, whose traceback holds the pass's tensors

    def _padded_pass(self, tensors: Tensors) -> None:
        with self.task.in_precision(cache=False):
            loss, terms = self._loss.padded_loss(self.get_model(), tensors)
        self._accumulate(loss, terms | {"loss": loss}, (tensors["target"] != PAD).sum())

    def _accumulate(self, loss: Tensor, terms: dict[str, Any], tokens: Any) -> None:
        # Not `backward`, which launches a kernel for each weight to add to its gradient.
        found = torch.autograd.grad(loss, self._weights, allow_unused=True)
        with torch.no_grad():
            torch._foreach_add_(
                [total for total, each in zip(self._gradients, found, strict=True) if each is not None],
                [each for each in found if each is not None],
            )
            sums = [*(terms[name] for name in self._names), tokens]
            self._sums += torch.stack([torch.as_tensor(each).float() for each in sums])

    def _scale_gradients(self) -> Tensor:
        """To a mean over tokens, clipped. Gives its norm before the clipping."""
        scale, most = self._sums[-1].reciprocal(), self.task.job.training.clip_norm
        norm = torch.linalg.vector_norm(self._flat) * scale
        self._flat.mul_(scale * (most / (norm + 1e-6)).clamp_(max=1) if most > 0 else scale)
        return norm
