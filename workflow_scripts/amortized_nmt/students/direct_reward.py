"""`rl`: raise the reward of the student's own greedy outputs, by trying one different token at a time.

Along a greedy output y, the gain of an option a at step t is

    G_t(a) = R(x, y_<t · a · the student's greedy completion) − R(x, y).

With π_t the softmax of the options' logits over τ, the loss is, up to a constant,

    −Σ_t Σ_a π_t(a) · G_t(a) − τ · Σ_t H(π_t).

That is a policy gradient summed over the options, not sampled from them, and its optimum is logit = G plus
a constant. The teacher's logits are already those of a G that looks no step ahead, so it starts there.
"""

import copy
import random
import time
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from fairseq.data import data_utils
from torch import Tensor, nn
from torch.nn import functional

from amortized_nmt.evaluation.selection import guarded_merit
from amortized_nmt.progress import log
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.scoring import shifted
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.students.advantages import Advantages, Reward, advantages
from amortized_nmt.students.fine_tuning import FineTuningTask, Lesson
from amortized_nmt.students.rounds import AdvantageBatches, stored_round
from amortized_nmt.students.sources import Recombiner, draw_sources, sampled_sources
from amortized_nmt.tokens import PAD
from amortized_nmt.training import distributed
from amortized_nmt.training.adam import step_at_ratio
from amortized_nmt.training.criterion import SummedCriterion
from amortized_nmt.training.real_tokens import rows_of, state_rows
from amortized_nmt.training.soap import Soap
from amortized_nmt.training.task import Batch, Job, Row

_ABSENT = -1e4  # the logit and the gain of an option that is not there
_RECOMBINED_SENTENCES = 200_000  # the most real ones that synthetic sources are made from


def policy_loss(model: Any, batch: Batch, temperature: float) -> tuple[Tensor, Tensor]:
    """The loss, a weighted sum of τ · KL(π, softmax(G / τ)), and the total gain that the best logits miss."""
    sources, target, options, gains, weights = (batch[name] for name in PolicyLoss.padding)
    # Where padding stays, a step of it has no option, and so no loss.
    options, gains, weights = (rows_of(each, target != PAD) for each in (options, gains, weights[..., None]))
    states = state_rows(model, sources, shifted(target), packed=True)
    with torch.autocast(target.device.type, enabled=False):
        rows = functional.embedding(options, model.decoder.output_projection.weight, padding_idx=PAD)
        logits = (rows * states.float()[..., None, :]).sum(dim=-1)
    logits, gains = (each.masked_fill(options == PAD, _ABSENT) for each in (logits, gains))
    own, wanted = ((each / temperature).log_softmax(dim=-1) for each in (logits, gains))
    loss = temperature * (weights * own.exp() * (own - wanted)).sum()
    return loss, (gains.amax(dim=-1) - gains.gather(-1, logits.argmax(dim=-1, keepdim=True))[..., 0]).sum()


class PolicyLoss(SummedCriterion):
    terms = ("regret",)
    padding: ClassVar = {"sources": PAD, "target": PAD, "options": PAD, "gains": 0, "weights": 0}

    def padded_loss(self, model: Any, tensors: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        loss, regret = policy_loss(model, tensors, self.task.settings.temperature)
        return loss, {"regret": regret}


class DirectRewardTask(FineTuningTask):
    """An epoch is a round: the student translates new sources, then learns from the last `replays` rounds."""

    settings: DirectReward
    settings_block = "rl.training"
    criterion = PolicyLoss
    new_data_each_epoch = True

    def __init__(self, config: Any, job: Job, settings: DirectReward, lesson: Lesson) -> None:
        super().__init__(config, job, settings, lesson)
        self.load_dataset("train")
        self.texts, self.targets = [self.dataset("train").src], self.dataset("train").tgt
        self.texts += [data_utils.load_indexed_dataset(str(each / "train")) for each in lesson.monolingual]
        forward, reverse, language = self.open_teachers(settings.rollout_precision)
        self.reward = Reward(forward.network, reverse.network, lesson.gamma, language)
        self.rollout_precision = forward.precision
        self.recent: deque[Advantages] = deque(maxlen=settings.replays)
        self.rounds, self.rollout_seconds = 0, 0.0
        self.average: nn.Module | None = None

    def build_model(self, config: Any, from_checkpoint: bool = False) -> nn.Module:
        model = super().build_model(config).to(self.device)
        if self.settings.average_updates > 1:  # torch's AveragedModel would wait for a GPU in each update
            self.average = copy.deepcopy(model).requires_grad_(False)
        return model

    def student(self, model: nn.Module) -> nn.Module:
        """What translates a round, is validated and is kept."""
        return self.average or model

    def build_optimizer(self, model: nn.Module, **settings: Any) -> torch.optim.Optimizer:
        if self.settings.optimiser == "adam":
            return super().build_optimizer(model, **settings)
        return Soap(list(model.parameters()), **settings)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        tables = {model.encoder.embed_tokens, model.decoder.embed_tokens, model.decoder.output_projection}
        step_at_ratio(optimizer, {each.weight for each in tables}, self.settings.embedding_rate)
        if self.average:
            latest = [each.detach() for each in model.parameters()]
            torch._foreach_lerp_(list(self.average.parameters()), latest, 1 / self.settings.average_updates)

    def prepare_epoch(self, epoch: int, model: nn.Module) -> None:
        if epoch > self.rounds:
            started, policy = time.monotonic(), self.network_of(self.student(model), self.rollout_precision)
            sources = self.sources_of(epoch)

            def roll_out(rows: Tensor) -> Advantages:
                return advantages(policy, self.reward, sources.take(rows), self.settings)

            self.recent.append(distributed.in_turn(roll_out, len(sources.lengths)))
            self.rounds, self.rollout_seconds = epoch, self.rollout_seconds + time.monotonic() - started
        self.datasets["train"] = AdvantageBatches(Advantages.joined(self.recent))

    def sources_of(self, round_number: int) -> Ragged:
        """From the longest down."""
        draws = random.Random(f"{self.job.seed} sources {round_number}")
        synthetic = round(self.settings.synthetic_share * self.settings.round_sentences)
        real = draw_sources(self.texts, self.settings.round_sentences - synthetic, draws)
        parts = [Ragged.of(real, torch.device("cpu"))]
        parts += self.synthetic_sources(synthetic, draws)
        return Ragged.joined(parts).longest_first()

    def synthetic_sources(self, count: int, draws: random.Random) -> list[Ragged]:
        kind, generator = self.settings.synthetic_kind, torch.Generator().manual_seed(draws.getrandbits(63))
        recombined = {"recombined": count, "sampled": 0, "mixed": count // 2}[kind]
        parts = [self.source_recombiner.sentences(recombined, generator)] if recombined else []
        if not (sampled := count - recombined):
            return parts
        if kind == "mixed":
            targets = self.target_recombiner.sentences(sampled, generator)
        else:
            targets = Ragged.of(draw_sources([self.targets], sampled, draws), torch.device("cpu"))
        return [*parts, sampled_sources(self.reward.reverse, targets, self.job.max_length, generator)]

    @cached_property
    def source_recombiner(self) -> Recombiner:
        return self._recombiner_of(self.texts, self.vocabularies[0].pieces)

    @cached_property
    def target_recombiner(self) -> Recombiner:
        return self._recombiner_of([self.targets], self.vocabulary.pieces)

    def _recombiner_of(self, texts: Sequence[Any], pieces: Sequence[str]) -> Recombiner:
        count = min(sum(map(len, texts)), _RECOMBINED_SENTENCES)
        sentences = draw_sources(texts, count, random.Random(f"{self.job.seed} parts"))
        return Recombiner(sentences, pieces, self.job.max_length)

    @cached_property
    def beam_bleu(self) -> float:
        lists = beam_search(self.forward.network, self.validator.sources, self.lesson.baseline_beam)
        return self.validator.bleu([candidates[0].tokens for candidates in lists])

    def validate(self, model: nn.Module) -> Row:
        return super().validate(self.student(model)) | {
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

    def inference_weights(self, model: nn.Module) -> dict[str, Tensor]:
        return self.student(model).state_dict()

    def method_settings(self) -> dict[str, Any]:
        return super().method_settings() | {"rollout_precision": self.rollout_precision}

    def resume_state(self) -> dict[str, Any]:
        recent = [each._asdict() for each in self.recent]
        average = {"average": self.average.state_dict()} if self.average else {}
        return {"rounds": self.rounds, "recent": recent, "rollout_seconds": self.rollout_seconds, **average}

    def restore(self, state: dict[str, Any]) -> None:
        self.recent.extend(map(stored_round, state["recent"]))
        self.rounds, self.rollout_seconds = state["rounds"], state["rollout_seconds"]
        if self.average:
            self.average.load_state_dict(state["average"])
