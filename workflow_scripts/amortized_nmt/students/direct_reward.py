"""`rl`: raise the reward of the student's own greedy outputs, by trying one different token at a time.

Along a greedy output y, the gain of an option a at step t is

    G_t(a) = R(x, y_<t · a · the student's greedy completion) − R(x, y).

With π_t the softmax of the options' logits over τ, the loss is, up to a constant,

    −Σ_t Σ_a π_t(a) · G_t(a) − τ · Σ_t H(π_t).

That is a policy gradient summed over the options, not sampled from them, and its optimum is logit = G plus
a constant. The teacher's logits are already those of a G that looks no step ahead, so it starts there.
"""

import math
import random
import time
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from fairseq.data import data_utils
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.corpus.text import chunks
from amortized_nmt.evaluation.selection import guarded_merit
from amortized_nmt.progress import log
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.network import Network
from amortized_nmt.search.scoring import shifted
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.students.advantages import Advantages, Reward, advantages
from amortized_nmt.students.fine_tuning import ROLLOUT_CHUNK, FineTuningTask, Lesson
from amortized_nmt.students.rounds import AdvantageBatches, draw_sources, packed, unpacked
from amortized_nmt.tokens import PAD, Tokens
from amortized_nmt.training import distributed
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.likelihood import decoder_states
from amortized_nmt.training.task import Batch, Job, Row


def policy_loss(model: Any, batch: Batch, temperature: float) -> tuple[Tensor, Tensor]:
    """The loss, which is τ · KL(π, softmax(G / τ)), and the gain that the best logits miss. Both are sums."""
    real = batch["target"] != PAD
    options, gains = batch["options"][real], batch["gains"][real]
    states, absent = decoder_states(model, batch["sources"], shifted(batch["target"])), options == PAD
    with torch.autocast(real.device.type, enabled=False):
        rows = functional.embedding(options, model.decoder.output_projection.weight)
        logits = (rows * states.float()[:, None]).sum(dim=2).masked_fill(absent, -math.inf)
    gains = gains.masked_fill(absent, -math.inf)
    own, wanted = ((each / temperature).log_softmax(dim=1) for each in (logits, gains))
    loss = temperature * (own.exp() * (own - wanted).masked_fill(absent, 0)).sum()
    return loss, (gains.amax(dim=1) - gains.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0]).sum()


class PolicyLoss(SummedCriterion):
    terms = ("regret",)

    def forward(self, model: Any, batch: Batch) -> Any:
        loss, regret = policy_loss(model, batch, self.task.settings.temperature)
        return self.outcome(loss, batch["target"], regret=regret)


class DirectRewardTask(FineTuningTask):
    """An epoch is a round: the student translates new sources, then learns from the last `replays` rounds."""

    settings: DirectReward
    settings_block = "rl.training"
    criterion = PolicyLoss
    new_data_each_epoch = True

    def __init__(self, config: Any, job: Job, settings: DirectReward, lesson: Lesson) -> None:
        super().__init__(config, job, settings, lesson)
        self.load_dataset("train")
        self.texts = [self.dataset("train").src]
        self.texts += [data_utils.load_indexed_dataset(str(each / "train")) for each in lesson.monolingual]
        forward, reverse, language = self.open_teachers(settings.rollout_precision)
        self.reward = Reward(forward.network, reverse.network, lesson.gamma, language)
        self.rollout_precision = forward.precision
        self.recent: deque[list[Advantages]] = deque(maxlen=settings.replays)
        self.rounds, self.rollout_seconds = 0, 0.0

    def prepare_epoch(self, epoch: int, model: nn.Module) -> None:
        if epoch > self.rounds:
            started, policy = time.monotonic(), self.network_of(model, self.rollout_precision)
            parts = distributed.in_parallel(lambda own: self._roll_out(policy, own), self.sources_of(epoch))
            self.recent.append(list(chain.from_iterable(map(unpacked, parts))))
            self.rounds, self.rollout_seconds = epoch, self.rollout_seconds + time.monotonic() - started
        self.datasets["train"] = AdvantageBatches(list(chain.from_iterable(self.recent)))

    def sources_of(self, round_number: int) -> list[Tokens]:
        draws = random.Random(f"{self.job.seed} sources {round_number}")
        return draw_sources(self.texts, self.settings.round_sentences, draws)

    def _roll_out(self, policy: Network, sources: Sequence[Tokens]) -> list[dict[str, Any]]:
        parts = chunks(sources, ROLLOUT_CHUNK)
        return [packed(advantages(policy, self.reward, part, self.settings)) for part in parts]

    @cached_property
    def beam_bleu(self) -> float:
        lists = beam_search(self.forward.network, self.validator.sources, self.lesson.baseline_beam)
        return self.validator.bleu([candidates[0].tokens for candidates in lists])

    def validate(self, model: nn.Module) -> Row:
        return super().validate(model) | {
            "beam_bleu": self.beam_bleu,
            "rollout_seconds": self.rollout_seconds,
        }

    def merit(self, row: Row) -> tuple[float, ...]:
        return guarded_merit(row) if self.settings.selection == "guarded" else super().merit(row)

    def conclude(self, kept: Row) -> None:
        if self.settings.selection == "guarded" and kept["valid_bleu"] < kept["beam_bleu"]:
            log.warning(
                f"warning: no checkpoint reached beam's validation BLEU of {kept['beam_bleu']:.2f}, "
                f"so the one with the best BLEU is kept, {kept['valid_bleu']:.2f}, and not the best reward"
            )

    def method_settings(self) -> dict[str, Any]:
        return super().method_settings() | {"rollout_precision": self.rollout_precision}

    def resume_state(self) -> dict[str, Any]:
        recent = list(map(packed, self.recent))
        return {"rounds": self.rounds, "recent": recent, "rollout_seconds": self.rollout_seconds}

    def restore(self, state: dict[str, Any]) -> None:
        self.recent.extend(map(unpacked, state["recent"]))
        self.rounds, self.rollout_seconds = state["rounds"], state["rollout_seconds"]
