"""`q`: Q learning. A state is a source and a prefix, and an action is the next token.

    r_t = log p_f(y_t | y_<t, x), plus γ · log p_r(x | y) at the last step T
    δ_t = r_t + max_a Q'(s_{t+1}, a) − Q'(s_t, y_t), where the max is 0 after T
    target_t = Q'(s_t, y_t) + Σ_{k ≥ t} λ^(k − t) δ_k
    loss = Σ_t (Q(s_t, y_t) − target_t)²

Q' is the target network, and every max is over legal actions. At λ = 0 the target is the paper's,
r_t + max_a Q'(s_{t+1}, a). Every δ of Q* is 0, so Q* is the fixed point for any λ and any trajectories.

With A(s, a) = logit(s, a) − max logit(s, ·), the forms of Q are

    plain      logit(s, a)
    dueling    head(s) + A(s, a)
    anchored   head(s) + A(s, a) + R(x, p_f's greedy output) + Σ_{k < t} (A(s_k, y_k) − r_k).

The anchor is the value of s_t if A is right and p_f's greedy output is the best, so the head need learn
only how much better the best output is. In every form the best action is the highest logit, so inference
needs neither head nor anchor.
"""

import copy
import time
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from fairseq import utils as fairseq_utils
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.pseudo.trajectories import with_rewards
from amortized_nmt.search.prefixes import forbid_illegal
from amortized_nmt.search.scoring import shifted
from amortized_nmt.search.stepwise import greedy
from amortized_nmt.settings.training import QLearning
from amortized_nmt.students.fine_tuning import FineTuningTask, Lesson
from amortized_nmt.students.gamma_stages import GammaStages
from amortized_nmt.students.replay import Experience, Replay, TrajectoryBatches
from amortized_nmt.tokens import PAD, LengthCap, Tokens, length_cap
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.heads import add_head, step_with_head, weights_without_head
from amortized_nmt.training.real_tokens import in_place, rows_of, state_rows
from amortized_nmt.training.task import Batch, Job, Row

_HEAD = "value_head"
_HEAD_SCALE = 10  # values are tens of nats


class Values(NamedTuple):
    """(sentences, length), 0 at padding."""

    taken: Tensor  # Q(s_t, y_t)
    best: Tensor  # max_a Q(s_t, a)


def add_value_head(model: nn.Module, width: int) -> None:
    add_head(model, _HEAD, width, width)


def step_rewards(batch: Batch, gamma: float | Tensor) -> Tensor:
    return batch["forward_rewards"] + gamma * batch["reverse_rewards"]


def q_values(
    model: Any, batch: Batch, form: str, gamma: float | Tensor, is_blank: Tensor, cap: LengthCap = length_cap
) -> Values:
    actions, lengths = batch["target"], batch["source_lengths"]
    real = actions != PAD
    features = state_rows(model, batch["sources"], shifted(actions)).float()
    output = model.decoder.output_projection.weight

    # Only two logits of a state get a gradient, so the whole output layer runs without one.
    with torch.no_grad():
        is_text = ~is_blank[actions]
        has_text = rows_of(is_text.cumsum(dim=1) > is_text.long(), real)
        caps = torch.zeros_like(lengths) + cap(lengths)
        room = rows_of(caps[:, None] - torch.arange(actions.shape[1], device=actions.device), real)
        roomy = room.is_cpu and room.min() >= 2  # a GPU would have to be waited for
        logits = forbid_illegal(features @ output.T, has_text, None if roomy else room, is_blank)
        taken, best = rows_of(actions, real), logits.argmax(dim=1)
    with torch.autocast(actions.device.type, enabled=False):
        taken_row, best_row = functional.embedding(torch.stack([taken, best]), output)
        # The mask makes the gradient of a best action exactly 0. Adam would magnify a rounding error.
        advantage = (features * (taken_row - best_row)).sum(dim=1) * (taken != best)
        if form == "plain":
            value = (features * best_row).sum(dim=1)
        else:
            value = _HEAD_SCALE * getattr(model, _HEAD)(features)[:, 0]
    advantage, value = in_place(advantage, real), in_place(value, real)
    if form == "anchored":
        greedy_return = batch["anchor_rewards"][:, :1] + gamma * batch["anchor_rewards"][:, 1:2]
        changes = advantage - step_rewards(batch, gamma)
        value = (value + greedy_return + changes.cumsum(dim=1) - changes) * real
    return Values(value + advantage, value)


def lambda_targets(rewards: Tensor, lagged: Values, decay: float) -> Tensor:
    errors = rewards + functional.pad(lagged.best[:, 1:], (0, 1)) - lagged.taken
    steps = torch.arange(rewards.shape[1], device=rewards.device)
    weights = (
        rewards.new_full((), decay) ** (steps - steps[:, None]).clamp(min=0)
    ).triu()  # [t, k] is λ^(k − t)
    # Not a matrix product, which would run in bf16.
    return lagged.taken + (errors[:, None] * weights).sum(dim=2)


def q_and_targets(
    model: Any,
    target_model: Any,
    batch: Batch,
    settings: QLearning,
    gamma: float | Tensor,
    is_blank: Tensor,
    cap: LengthCap = length_cap,
) -> tuple[Tensor, Tensor]:
    """Q(s_t, y_t) and what it should be: (sentences, length), 0 at padding."""
    with torch.no_grad():
        lagged = q_values(target_model, batch, settings.form, gamma, is_blank, cap)
        targets = lambda_targets(step_rewards(batch, gamma), lagged, settings.trace_decay)
    return q_values(model, batch, settings.form, gamma, is_blank, cap).taken, targets


class SquaredError(SummedCriterion):
    terms = ("td_error",)
    padding: ClassVar[Mapping[str, float]] = {
        **dict.fromkeys(("sources", "target"), PAD),
        **dict.fromkeys(("source_lengths", "forward_rewards", "reverse_rewards", "anchor_rewards"), 0),
    }

    def tensors(self, batch: Batch) -> dict[str, Tensor]:
        return super().tensors(batch) | {"gamma": torch.tensor(float(self.task.stages.gamma))}

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        task: QLearningTask = self.task
        is_blank = task.forward.network.is_blank
        values, targets = q_and_targets(
            model, task.target_model, tensors, task.settings, tensors["gamma"], is_blank
        )
        errors = values - targets
        return errors.square().sum(), {"td_error": errors.abs().sum()}


class QLearningTask(FineTuningTask):
    """An epoch is a round: new trajectories join the buffer, then a sample of it is trained on."""

    settings: QLearning
    settings_block = "q.training"
    criterion = SquaredError
    new_data_each_epoch = True

    def __init__(self, config: Any, job: Job, settings: QLearning, lesson: Lesson) -> None:
        super().__init__(config, job, settings, lesson)
        self.load_dataset("train")
        teachers = self.forward.network, self.reverse.network
        self.replay = Replay(
            self.dataset("train").src, lesson.trajectories, teachers, settings, job.seed, self.language
        )
        self.stages = GammaStages(settings, lesson.gamma)
        self.rollout_seconds = 0.0

    def build_model(self, config: Any, from_checkpoint: bool = False) -> nn.Module:
        model = super().build_model(config)
        if self.settings.form != "plain":
            add_value_head(model, self.job.architecture.width)
        self.target_model = copy.deepcopy(model).to(self.device).eval().requires_grad_(False)
        return model

    def prepare_epoch(self, epoch: int, model: nn.Module) -> None:
        started = time.monotonic()
        self.replay.collect(epoch, self.network_of(model))
        self.rollout_seconds += time.monotonic() - started
        self.datasets["train"] = TrajectoryBatches(self.replay.draw(epoch))

    def prepare_update(self, batches: list[Batch], update: int, model: nn.Module) -> None:
        if update % self.settings.target_updates == 0:
            self.target_model.load_state_dict(model.state_dict())

    def optimizer_step(self, optimizer: Any, model: nn.Module, update_num: int) -> None:
        """The head has a learning rate of its own, and at first it alone is trained."""
        if update_num < self.settings.frozen_updates:
            for name, weight in model.named_parameters():
                if _HEAD not in name:
                    weight.grad = None
        ratio = self.settings.value_learning_rate / self.settings.training.learning_rate
        step_with_head(optimizer, model, _HEAD, ratio)

    def score_outputs(self, model: nn.Module, sources: list[Tokens], outputs: list[Tokens]) -> Row:
        """Adds Q's value of its own greedy output, at the first step, and the return that it really got."""
        teachers, gamma = (self.forward.network, self.reverse.network), self.stages.gamma
        teachers_outputs = [output.tokens for output in greedy(teachers[0], sources)]
        trajectories = (
            with_rewards(*teachers, sources, each, self.language) for each in (outputs, teachers_outputs)
        )
        data = TrajectoryBatches(list(map(Experience, sources, *trajectories)))
        predicted, returns = [], []
        model.eval()
        for rows in data.batch_by_size(data.ordered_indices(), self.job.training.pass_tokens):
            batch = fairseq_utils.apply_to_sample(
                lambda each: each.to(self.device), data.collater([data[row] for row in rows])
            )
            predicted.append(
                q_values(model, batch, self.settings.form, gamma, teachers[0].is_blank).taken[:, 0]
            )
            returns.append(step_rewards(batch, gamma).sum(dim=1))
        value, real = torch.cat(predicted), torch.cat(returns)
        return super().score_outputs(model, sources, outputs) | {
            "predicted_value": float(value.mean()),
            "real_return": float(real.mean()),
            "value_error": float((value - real).abs().mean()),
        }

    def needs_validation(self, updates: int) -> bool:
        return self.stages.is_overdue(updates)

    def review(self, row: Row) -> None:
        row |= {"gamma": self.stages.gamma, "rollout_seconds": self.rollout_seconds}
        row["converged"] = int(self.stages.review(int(row["updates"]), row["td_error"]))

    def merit(self, row: Row) -> tuple[float, ...]:
        """Only a policy trained at the tuned γ competes. Until there is one, the latest is kept."""
        competes = row["gamma"] == self.lesson.gamma and row["updates"] > self.settings.frozen_updates
        return (1, *super().merit(row)) if competes else (0, row["updates"])

    def inference_weights(self, model: nn.Module) -> dict[str, Tensor]:
        return weights_without_head(model, _HEAD)

    def resume_state(self) -> dict[str, Any]:
        return {
            "target_model": self.target_model.state_dict(),
            "replay": self.replay.resume_state(),
            "stages": self.stages.resume_state(),
            "rollout_seconds": self.rollout_seconds,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.target_model.load_state_dict(state["target_model"])
        self.replay.restore(state["replay"])
        self.stages.restore(state["stages"])
        self.rollout_seconds = state["rollout_seconds"]
