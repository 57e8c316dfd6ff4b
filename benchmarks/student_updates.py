"""Time an update of `il` and of `q` beside a likelihood update, on the same batches of BSR outputs."""

import argparse
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import torch

from amortized_nmt.process import prepare_process
from amortized_nmt.pseudo.trajectories import with_rewards
from amortized_nmt.search.batching import unpad
from amortized_nmt.search.devices import device_name
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.settings.training import FineTuning, Imitation, QLearning, Training, TrajectoryShares
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.students.fine_tuning import Lesson
from amortized_nmt.students.launch import STUDENTS
from amortized_nmt.students.replay import Experience, TrajectoryBatches
from amortized_nmt.training.launch import build_trainer, job_from
from amortized_nmt.training.task import Batch, Task


def trainers_for(results: Path, batch_tokens: int, precision: str, device: str) -> dict[str, Any]:
    """Each has the forward teacher's weights, and no dropout."""
    teachers = [results / "models/seed1" / name for name in ("forward", "reverse")]
    description = read_description(teachers[0])
    valid = [results / f"corpus/valid.{language}" for language in (description.source, description.target)]
    stored = {path.name.partition(".")[0]: path for path in results.glob("work/trajectories/seed1/*.steps")}
    lesson = Lesson(teachers[0], teachers, read_tuned(results / "tuned.json").gamma, stored)
    shared: dict[str, Any] = {
        "batch_tokens": batch_tokens,
        "pass_tokens": batch_tokens,
        "precision": precision,
    }
    bleu, unused = BleuForLanguage(language=description.target), Path()
    job = job_from(
        teachers[0], FineTuning(**shared), results / "work/binary/seed1/bsr", valid, bleu, 1, unused, unused
    )
    job = replace(job, device=device)
    shares = TrajectoryShares(**dict.fromkeys(TrajectoryShares.model_fields, 0) | {"teacher_greedy": 1})
    trainers = {
        student: build_trainer(job, partial(STUDENTS[student][1], settings=settings, lesson=lesson))[0]
        for student, settings in {"il": Imitation(), "q": QLearning(value_updates=0, shares=shares)}.items()
    }
    likelihood = build_trainer(replace(job, training=Training(**shared, dropout=0, clip_norm=1)), Task)[0]
    likelihood.get_model().load_state_dict(trainers["il"].get_model().state_dict())
    return {"likelihood": likelihood, **trainers}


def as_trajectories(batch: Batch, task: Any) -> Batch:
    sources, outputs = unpad(batch["net_input"]["src_tokens"]), unpad(batch["target"])
    steps = with_rewards(task.forward.network, task.reverse.network, sources, outputs)
    anchors = [task.replay.stored["teacher_greedy"][sentence] for sentence in batch["id"].tolist()]
    data = TrajectoryBatches(list(map(Experience, sources, steps, anchors)))
    return data.collater([data[row] for row in range(len(data))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="those of a study that has trained il and q")
    for name, default in {"batch-tokens": 4096, "batches": 20, "threads": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    options = parser.parse_args()
    prepare_process(options.threads)
    torch.set_num_threads(options.threads)

    trainers = trainers_for(options.results, options.batch_tokens, options.precision, options.device)
    task = trainers["q"].task
    print(f"{device_name(task.device)}, {options.threads} threads, {task.precision}")
    seconds: dict[str, list[float]] = {}
    for batch in islice(trainers["il"].get_train_iterator(1).next_epoch_itr(), 1 + options.batches):
        updates = {
            "likelihood": (trainers["likelihood"], batch),
            "il, BSR prefixes": (trainers["il"], batch),
            "il, own prefixes": (trainers["il"], batch | {"own_prefixes": True}),
            "q": (trainers["q"], as_trajectories(batch, task)),
        }
        for name, (trainer, inputs) in updates.items():
            started = time.perf_counter()
            trainer.train_step([inputs])
            if task.device.type == "cuda":
                torch.cuda.synchronize()
            seconds.setdefault(name, []).append(time.perf_counter() - started)
    print("update\tms\tlikelihood updates: median (least to most)")
    for name, each in seconds.items():
        # The first batch warms up.
        ratios = [ours / plain for ours, plain in zip(each[1:], seconds["likelihood"][1:], strict=True)]
        spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name}\t{1000 * median(each[1:]):.0f}\t{median(ratios):.2f} {spread}")


if __name__ == "__main__":
    main()
