"""Time our maximum-likelihood update beside stock fairseq's: the same weights, batches and threads, in turns.

Stock fairseq runs in a process of its own, which imports this file. So our trainer, and the allocator's
settings that come with it, are imported only inside the functions that need them.

On a GPU the trainers run one after another, in wall time, and each loads its own batches.
"""

import argparse
import math
import multiprocessing
import pickle
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean, quantiles
from typing import Any, NamedTuple

import numpy
import torch

import amortized_nmt.training.compat  # noqa: F401  (fairseq does not import on Python 3.11 without it)

# isort: split
from fairseq import tasks
from fairseq import utils as fairseq_utils
from fairseq.data.iterators import GroupedIterator
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

CURVE_POINTS = 10
TEACHER = "models/seed1/forward"


class Update(NamedTuple):
    seconds: float
    loss: float  # label-smoothed, in bits a token, as fairseq logs it
    tokens: int = 0
    captured: bool = False  # a CUDA graph


def stock_trainer(arguments: argparse.Namespace, precision: str = "fp32") -> Trainer:
    """Built as `fairseq-train` builds it. The tests compare with this too."""
    config = convert_namespace_to_omegaconf(
        argparse.Namespace(**vars(arguments) | {"fp16": precision == "fp16"})
    )
    numpy.random.seed(config.common.seed)
    fairseq_utils.set_torch_seed(config.common.seed)
    task = tasks.setup_task(config.task)
    model, criterion = task.build_model(config.model), task.build_criterion(config.criterion)
    if precision == "bf16":  # as ours: products in bf16, and weights in fp32
        criterion.forward = torch.autocast("cpu" if arguments.cpu else "cuda", torch.bfloat16)(
            criterion.forward
        )
    return Trainer(config, task, model, criterion)


def timed_update(trainer: Trainer, batches: list[dict[str, Any]]) -> Update:
    # With one thread, processor seconds leave out the machine's other work.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    started = clock()
    logged = trainer.train_step(batches)
    return Update(clock() - started, float(logged["loss"]))


def serve_stock(pipe: Connection, threads: int) -> None:
    torch.set_num_threads(threads)
    trainer = stock_trainer(*pickle.loads(pipe.recv_bytes()))
    while batches := pickle.loads(pipe.recv_bytes()):
        pipe.send(tuple(timed_update(trainer, batches)))


def our_trainer(
    results: Path, iwslt: bool, precision: str, seed: int, device: str = "cpu"
) -> tuple[Trainer, argparse.Namespace]:
    """Untrained, with the data and settings of the study's forward teacher."""
    from amortized_nmt.settings.architecture import Architecture
    from amortized_nmt.settings.evaluation import BleuForLanguage
    from amortized_nmt.settings.training import Training
    from amortized_nmt.stored.model_folder import read_description
    from amortized_nmt.training.launch import build_trainer, job_from
    from amortized_nmt.training.task import Task

    teacher = results / TEACHER
    description = read_description(teacher)
    training = Training(**({} if iwslt else description.training["settings"]) | {"precision": precision})
    valid = [results / f"corpus/valid.{language}" for language in (description.source, description.target)]
    bleu, unused = BleuForLanguage(language=description.target), Path()
    job = job_from(
        teacher, training, results / "work/binary/corpus", valid, bleu, seed, unused, unused, device
    )
    if iwslt:  # the defaults of the model and of training are the paper's, but for the tying
        job = replace(job, architecture=Architecture(tied_embeddings="output"))
    return build_trainer(job, Task)


def updates_of(trainer: Trainer) -> Iterator[list[dict[str, Any]]]:
    epochs = trainer.get_train_iterator(1)
    while True:
        yield from GroupedIterator(epochs.next_epoch_itr(), trainer.cfg.optimization.update_freq[0])


def report(stock: list[Update], ours: list[Update], tokens: list[int], warm_up: int) -> None:
    print("trainer\tms an update\ttarget tokens a second")
    seconds = [[each.seconds for each in side[warm_up:]] for side in (stock, ours)]
    for name, each in zip(("stock fairseq", "ours"), seconds, strict=True):
        print(f"{name}\t{1000 * fmean(each):,.0f}\t{sum(tokens[warm_up:]) / sum(each):,.0f}")
    low, _, high = quantiles((theirs / own for theirs, own in zip(*seconds, strict=True)), method="inclusive")
    ratio = sum(seconds[0]) / sum(seconds[1])
    print(f"ours is {ratio:.2f} times as fast (the middle half of the updates: {low:.2f} to {high:.2f})")
    print_curves({"stock fairseq": stock, "ours": ours}, tokens)


def print_curves(runs: dict[str, list[Update]], tokens: list[int]) -> None:
    print("loss in bits a token, at updates", *runs, sep="\t")
    span = -(-len(tokens) // CURVE_POINTS)
    for start in range(0, len(tokens), span):
        part = slice(start, start + span)
        losses = (fmean([each.loss for each in side[part]], tokens[part]) for side in runs.values())
        print(f"{start + 1} to {start + len(tokens[part])}", *(f"{loss:.3f}" for loss in losses), sep="\t")


def run_on_gpu(trainer: Trainer, count: int) -> list[Update]:
    graphs = trainer.graphs.captured if hasattr(trainer, "graphs") else ()
    made, known, last = [], 0, time.perf_counter()
    for batches in islice(updates_of(trainer), count):
        logged = trainer.train_step(batches) or {"loss": math.nan}  # fp16 skips an update that overflows
        loss, tokens = float(logged["loss"]), sum(batch["ntokens"] for batch in batches)
        torch.cuda.synchronize()
        now = time.perf_counter()
        made.append(Update(now - last, loss, tokens, len(graphs) > known))
        known, last = len(graphs), now
    return made


def compare_on_gpu(options: argparse.Namespace) -> None:
    trainer, arguments = our_trainer(options.results, options.iwslt, options.precision, options.seed, "cuda")
    arguments.num_workers, arguments.data_buffer_size = 1, 10  # the defaults of `fairseq-train`
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would make a plan for each of stock fairseq's shapes
    count, name = options.warm_up + options.updates, f"ours, {trainer.task.precision}"
    ours = run_on_gpu(trainer, count)
    steady = [number for number in range(options.warm_up, count) if not ours[number].captured]
    print(
        f"{torch.cuda.get_device_name()}: {len(trainer.graphs.captured)} graphs took "
        f"{trainer.graphs.capture_seconds:.1f} s with their first passes. Timed: the {len(steady)} updates "
        "after the warm-up in which none was captured"
    )
    print("trainer\tms an update\ttarget tokens a second\tours is times as fast\tseconds for all updates")
    runs = {name: ours}
    for precision in (None, "bf16", "fp32", "fp16"):
        if precision:
            name = f"stock fairseq, {precision}"
            runs[name] = run_on_gpu(stock_trainer(arguments, precision), count)
        seconds, own = (fmean(run[number].seconds for number in steady) for run in (runs[name], ours))
        rate = fmean(ours[number].tokens for number in steady) / seconds
        whole = sum(each.seconds for each in runs[name])
        print(f"{name}\t{1000 * seconds:,.2f}\t{rate:,.0f}\t{seconds / own:.2f}\t{whole:.1f}", flush=True)
    print_curves(runs, [each.tokens for each in ours])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="those of a study that has trained its teachers")
    parser.add_argument("--iwslt", action="store_true", help="the paper's IWSLT model and training settings")
    for name, default in {"updates": 100, "warm-up": 2, "threads": 1, "seed": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.updates < 2 or options.warm_up < 0:
        parser.error("--updates must be at least 2, and --warm-up at least 0")
    if not (options.results / TEACHER).is_dir():
        parser.error(f"{options.results} has no {TEACHER}: run the study's target `teachers` first")
    if options.device == "cuda":
        torch.set_num_threads(options.threads)
        compare_on_gpu(options)
        return

    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    # Started first, so that it does not inherit the environment that `prepare_process` sets.
    server = context.Process(target=serve_stock, args=(far_end, options.threads), daemon=True)
    server.start()
    far_end.close()

    from amortized_nmt.process import prepare_process
    from amortized_nmt.search.devices import device_name

    prepare_process(options.threads)
    torch.set_num_threads(options.threads)
    trainer, arguments = our_trainer(options.results, options.iwslt, options.precision, options.seed)
    pipe.send_bytes(pickle.dumps((arguments, trainer.task.precision)))
    print(f"{device_name(trainer.task.device)}, {options.threads} threads, {trainer.task.precision}")
    stock, ours, tokens = [], [], []
    for batches in islice(updates_of(trainer), options.warm_up + options.updates):
        pipe.send_bytes(pickle.dumps(batches))
        stock.append(Update(*pipe.recv()))
        ours.append(timed_update(trainer, batches))
        tokens.append(sum(batch["ntokens"] for batch in batches))
    pipe.send_bytes(pickle.dumps(None))
    server.join()
    report(stock, ours, tokens, options.warm_up)


if __name__ == "__main__":
    main()
