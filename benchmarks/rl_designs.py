"""Train the forward teacher on the reward in each of four ways, on the same sources, and validate it."""

import argparse
import copy
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from amortized_nmt.corpus.text import chunks
from amortized_nmt.process import prepare_process
from amortized_nmt.search.batching import pad, unpad
from amortized_nmt.search.beam import beam_search
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.scoring import forced_scores, shifted
from amortized_nmt.search.stepwise import sample
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import DirectReward, FineTuning
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.students.advantages import advantages
from amortized_nmt.students.direct_reward import DirectRewardTask, policy_loss
from amortized_nmt.students.fine_tuning import Lesson
from amortized_nmt.students.rounds import AdvantageBatches
from amortized_nmt.tokens import PAD, Tokens
from amortized_nmt.training.launch import build_trainer, job_from
from amortized_nmt.training.real_tokens import in_place, state_rows

CANDIDATES = 5  # of a list, and samples of a source
SAMPLING_TEMPERATURE = 0.5  # also the weight of the entropy bonus
BATCH, ROUND = 64, 1024  # sources


def logits_of(model: Any, sources: list[Tokens], outputs: Tensor) -> Tensor:
    """(real tokens, vocabulary)"""
    states, real = (
        state_rows(model, pad(sources, outputs.device), shifted(outputs), packed=True),
        outputs != PAD,
    )
    return model.decoder.output_projection(in_place(states, real)[real])


def by_step(values: Tensor, outputs: Tensor) -> Tensor:
    return values.new_zeros(outputs.shape).masked_scatter(outputs != PAD, values)


def on_lists(task: DirectRewardTask, model: Any, sources: list[Tokens]) -> Iterator[Tensor]:
    """The expected −R over the teacher's n-best list, under the student renormalised to it."""
    lists = beam_search(task.reward.forward, sources, CANDIDATES)
    for batch in chunks(list(zip(sources, lists, strict=True)), BATCH):
        candidates, copies = [each for _, own in batch for each in own], [x for x, own in batch for _ in own]
        outputs, sizes = (
            pad([each.tokens for each in candidates], task.device),
            [len(own) for _, own in batch],
        )
        rewards = task.reward.beyond_forward(
            pad(copies, task.device), outputs, torch.arange(len(copies)).to(outputs)
        )
        rewards = rewards + rewards.new_tensor([each.forward for each in candidates])
        logits = logits_of(model, copies, outputs)
        costs = torch.nn.functional.cross_entropy(logits, outputs[outputs != PAD], reduction="none")
        scores = (-by_step(costs, outputs).sum(dim=1)).split(sizes)
        risks = [-own.softmax(dim=0) @ each for own, each in zip(scores, rewards.split(sizes), strict=True)]
        yield torch.stack(risks).mean()


def on_samples(task: DirectRewardTask, model: Any, sources: list[Tokens]) -> Iterator[Tensor]:
    """A policy gradient. Each step's own reward is summed exactly, and the other samples are the baseline."""
    teacher, draws = copy.deepcopy(model).requires_grad_(False), random.Random(0)
    teacher.load_state_dict(torch.load(task.lesson.start / "model.pt", weights_only=False)["model"])
    for batch in chunks(sources, BATCH):
        copies = [source for source in batch for _ in range(CANDIDATES)]
        streams = [random.Random(draws.random()) for _ in copies]
        drawn = [
            each.tokens for each in sample(task.network_of(model), copies, streams, SAMPLING_TEMPERATURE)
        ]
        outputs = pad(drawn, task.device)
        taken = outputs[outputs != PAD][:, None]
        own = (logits_of(model, copies, outputs) / SAMPLING_TEMPERATURE).log_softmax(dim=1)
        rewards = logits_of(teacher, copies, outputs).log_softmax(dim=1) - SAMPLING_TEMPERATURE * own.detach()
        steps = by_step(rewards.gather(1, taken)[:, 0], outputs)
        reverse = steps.new_tensor(forced_scores(task.reward.reverse, drawn, copies))
        totals = (steps.sum(dim=1) + task.lesson.gamma * reverse).view(-1, CANDIDATES)
        others = (totals.sum(dim=1, keepdim=True) - totals) / (CANDIDATES - 1)
        # Less the step's own reward, which is in the exact sum, plus its mean, which needs no action.
        immediate = (own.exp() * rewards).sum(dim=1)
        weights = (totals - others).view(-1, 1) - steps + by_step(immediate.detach(), outputs)
        yield -(immediate.sum() + own.gather(1, taken)[:, 0] @ weights[outputs != PAD]) / len(copies)


def in_sequence(task: DirectRewardTask, model: Any, sources: list[Tokens]) -> Iterator[Tensor]:
    half = len(sources) // 2
    return chain(on_lists(task, model, sources[:half]), on_samples(task, model, sources[half:]))


def on_deviations(task: DirectRewardTask, model: Any, sources: list[Tokens]) -> Iterator[Tensor]:
    """What `rl` does, without replays."""
    for part in chunks(sources, ROUND):
        policy = task.network_of(model, task.rollout_precision)
        data = AdvantageBatches(
            advantages(policy, task.reward, Ragged.of(part, torch.device("cpu")), task.settings)
        )
        for rows in chunks(range(len(data)), BATCH):
            batch = {
                name: each.to(task.device)
                for name, each in data.collater([data[row] for row in rows]).items()
            }
            yield policy_loss(model, batch, task.settings.temperature)[0] / len(rows)


DESIGNS = {"lists": on_lists, "samples": on_samples, "both": in_sequence, "deviations": on_deviations}


def trainer_for(results: Path, settings: DirectReward, device: str, seed: int = 1) -> Any:
    teachers = [results / f"models/seed{seed}" / name for name in ("forward", "reverse")]
    description = read_description(teachers[0])
    valid = [results / f"corpus/valid.{language}" for language in (description.source, description.target)]
    lesson = Lesson(teachers[0], teachers, read_tuned(results / "tuned.json").gamma)
    bleu, training = BleuForLanguage(language=description.target), FineTuning(precision="fp32")
    job = job_from(teachers[0], training, results / "work/binary/corpus", valid, bleu, 1, Path(), Path())
    task = partial(DirectRewardTask, settings=settings, lesson=lesson)
    return build_trainer(replace(job, device=device), task)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="those of a study that has reached `tune`")
    parser.add_argument("--sources", type=int, default=3072)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--extra", nargs="+", choices=["none", "synthetic"], default=["none", "synthetic"])
    parser.add_argument("--learning-rates", nargs="+", type=float, default=[1e-4, 3e-4])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.set_num_threads(options.threads)

    print("design\textra sources\tlearning rate\tprocessor seconds\tvalidation BLEU\tvalidation reward")
    for design, extra, rate in product(options.designs, options.extra, options.learning_rates):
        share = 0.5 if extra == "synthetic" else 0
        settings = DirectReward(round_sentences=round(options.sources / (1 - share)), synthetic_share=share)
        trainer = trainer_for(options.results, settings, options.device)
        task, model, started = trainer.task, trainer.get_model(), time.process_time()
        sources = unpad(task.sources_of(1).padded())
        random.Random(0).shuffle(sources)
        optimiser = torch.optim.Adam(model.parameters(), rate, betas=(0.9, 0.98), fused=True)
        for update, loss in enumerate(DESIGNS[design](task, model, sources)):
            done = update * BATCH / len(sources)
            optimiser.param_groups[0]["lr"] = rate * min((update + 1) / 10, 1 - done)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
        seconds, row = time.process_time() - started, task.validate(model)
        scores = f"{row['valid_bleu']:.2f}\t{row['valid_reward']:.2f}"
        print(f"{design}\t{extra}\t{rate:g}\t{seconds:.0f}\t{scores}", flush=True)


if __name__ == "__main__":
    main()
