"""The share of the reward gap that a study's `rl` closes on its training sources, and on new ones.

The reward has no language model here.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy
import torch

from amortized_nmt.evaluation.bootstrap import interval
from amortized_nmt.evaluation.estimates import gap_closed, mean_estimate
from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.models import Model
from amortized_nmt.process import prepare_process
from amortized_nmt.search.ragged import Ragged
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.settings.training import DirectReward
from amortized_nmt.stored.tuned import Tuned, read_tuned
from amortized_nmt.students.direct_reward import DirectRewardTask
from amortized_nmt.students.sources import draw_sources
from amortized_nmt.tokens import Tokens, best_candidate
from rl_designs import trainer_for

RARE = 5  # a word that the training sources have fewer times


def words_in(task: DirectRewardTask, source: Sequence[int]) -> list[str]:
    return re.findall(r"\w+", task.vocabularies[0].decode(list(source)))


def rewards_by_system(
    task: DirectRewardTask, student: Model, tuned: Tuned, sources: list[Tokens]
) -> dict[str, numpy.ndarray]:
    def rewards(model: Model, beam: int, gamma: float | None) -> numpy.ndarray:
        reverse = None if gamma is None else task.reverse.network
        lists = nbest_lists(model.network, reverse, sources, beam, prune_at=gamma)
        outputs = [best_candidate(own, gamma).tokens for own in lists]
        return numpy.array(both_rewards(task.forward, task.reverse, sources, outputs)) @ [1, tuned.gamma]

    return {
        "greedy": rewards(task.forward, 1, None),
        "bsr": rewards(task.forward, tuned.beam, tuned.gamma),
        "rl": rewards(student, 1, None),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="those of a study that has trained `rl`")
    parser.add_argument("--seed", type=int, default=1, help="of the models")
    parser.add_argument("--sources", type=int, default=4000, help="drawn of each kind but validation")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.set_num_threads(options.threads)
    student, draws = (
        Model(options.results / f"models/seed{options.seed}/rl", options.device),
        random.Random(0),
    )
    trained = student.description.training["method"]
    settings = DirectReward(synthetic_kind=trained["synthetic_kind"])
    task = trainer_for(options.results, settings, options.device, options.seed).task
    real = Counter(map(tuple, draw_sources(task.texts, sum(map(len, task.texts)), draws)))
    synthetic = Ragged.joined(task.synthetic_sources(options.sources, draws)).tolist()
    validation, words_of = list(filter(None, task.validator.sources)), partial(words_in, task)
    counts = Counter(chain.from_iterable(map(words_of, real.elements())))
    kinds = {
        "training": draw_sources(task.texts, options.sources, draws),
        "synthetic": [each for each in synthetic if tuple(each) not in real],
        "validation": validation,
        "validation, with a rare word": [
            each for each in validation if any(counts[word] < RARE for word in words_of(each))
        ],
    }
    tuned = read_tuned(options.results / "tuned.json")
    print("sources\tcount\tgap in nats\tclosed\tgained where rl is better\tlost where it is worse")
    for kind, sources in filter(itemgetter(1), kinds.items()):
        rewards = rewards_by_system(task, student, tuned, sources)
        share = gap_closed({system: mean_estimate(each, 1000) for system, each in rewards.items()}, "rl")
        if share is None or share.resamples is None:
            print(kind, len(sources), "no clear gap", sep="\t", flush=True)
            continue
        own, gap = rewards["rl"] - rewards["greedy"], (rewards["bsr"] - rewards["greedy"]).mean()
        low, high = interval(share.resamples)
        closed = f"{share.value:.0%} [{low:.0%}, {high:.0%}]"
        parts = (f"{side.clip(min=0).mean() / gap:.0%}" for side in (own, -own))
        print(kind, len(sources), f"{gap:.2f}", closed, *parts, sep="\t", flush=True)


if __name__ == "__main__":
    main()
