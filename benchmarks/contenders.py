"""Stock fairseq, CTranslate2 and our engine behind one interface, each in a process of its own."""

import gc
import multiprocessing
import os
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import torch

from amortized_nmt.corpus.text import chunks
from amortized_nmt.exported_model import COMPUTE_TYPES
from amortized_nmt.model_text import ModelText
from amortized_nmt.models import Model
from amortized_nmt.process import prepare_process
from amortized_nmt.search.devices import DTYPES
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.search.ties import TieBreakers
from amortized_nmt.tokens import BOS, PAD, RESERVED_IDS, Candidate, Tokens, best_candidate, length_cap
from operations import counting
from peak_memory import DriverPool, Resident, TorchGpu
from timing import best_size, seconds_for

Lists = list[list[Candidate]]
CTRANSLATE2_TYPES = {
    "cpu": COMPUTE_TYPES,
    "cuda": {"fp32": "float32", "fp16": "float16", "int8": "int8_float16"},
}


class Task(NamedTuple):
    sources: list[Tokens]
    beam: int
    gamma: float | None  # None is no reranking
    forced_length: int | None


class Run(NamedTuple):
    winners: list[Tokens]
    seconds: float
    peak_mb: float  # on a processor, beyond the imports of torch and CTranslate2


class Peer:
    """Searches, then scores every candidate. Each stage has a batch size of its own, in sentences."""

    name: str

    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.searching = self.scoring = 2  # until they are tuned
        self._scoring_is_tuned = False

    def search(self, task: Task, batch: int) -> Lists:
        raise NotImplementedError

    def score(self, outputs: list[Tokens], sources: list[Tokens], batch: int) -> list[float]:
        raise NotImplementedError

    def tune(self, task: Task) -> str:
        found: Lists = []
        count, brief = len(task.sources), 0.5 * self.on_gpu

        def search(size: int) -> None:
            found[:] = self.search(task, size)

        def score(size: int) -> None:
            self._rerank(task, found, size)

        start = (
            _power_of_two(min(count, 2**14 // task.beam))
            if self.on_gpu
            else min(count, max(2, 256 // task.beam))
        )
        self.searching = best_size(search, start, count, brief)
        if task.gamma is None:
            return str(self.searching)
        if self.on_gpu and self._scoring_is_tuned:  # the pairs of one beam are like those of another
            score(self.scoring)  # to warm up
        else:
            start = _power_of_two(min(count * task.beam, 1024)) if self.on_gpu else 64
            self.scoring, self._scoring_is_tuned = best_size(score, start, count * task.beam, brief), True
        return f"{self.searching}, {self.scoring}"

    def lists(self, task: Task) -> Lists:
        found = self.search(task, self.searching)
        return found if task.gamma is None else self._rerank(task, found, self.scoring)

    def _rerank(self, task: Task, lists: Lists, batch: int) -> Lists:
        sources = [source for source, own in zip(task.sources, lists, strict=True) for _ in own]
        scores = iter(self.score([each.tokens for own in lists for each in own], sources, batch))
        return [[each._replace(reverse=next(scores)) for each in own] for own in lists]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Fairseq(Peer):
    name = "stock fairseq"

    def __init__(self, folders: list[Path], precision: str, device: str) -> None:
        from stock_fairseq import StockModel  # here, so that its memory is not the others'

        super().__init__(device)
        self.forward, self.reverse = map(StockModel, folders)
        for model in (self.forward, self.reverse):
            model.models[0].to(device, DTYPES[precision])  # all that `--fp16` does in generation

    def search(self, task: Task, batch: int) -> Lists:
        return self.forward.generate(task.sources, task.beam, batch, task.forced_length)

    def score(self, outputs: list[Tokens], sources: list[Tokens], batch: int) -> list[float]:
        return self.reverse.score(outputs, sources, batch)


class CTranslate2(Peer):
    name = "CTranslate2"

    def __init__(self, folders: list[Path], precision: str, device: str) -> None:
        import ctranslate2

        super().__init__(device)
        options = {
            "device": device,
            "compute_type": CTRANSLATE2_TYPES[device][precision],
            "intra_threads": torch.get_num_threads(),
        }
        self.forward, self.reverse = (ctranslate2.Translator(str(each), **options) for each in folders)
        text = ModelText(folders[0])
        self.sources, self.targets = text.source_vocabulary.pieces, text.vocabulary.pieces
        self.ids = {piece: token for token, piece in enumerate(self.targets)}

    def search(self, task: Task, batch: int) -> Lists:
        reranks = task.gamma is not None

        def translate(sources: list[Tokens]) -> Any:
            return self.forward.translate_batch(
                [[self.sources[token] for token in source] for source in sources],
                beam_size=task.beam,
                num_hypotheses=task.beam if reranks else 1,
                length_penalty=0 if reranks else 1,
                return_scores=reranks,
                max_decoding_length=task.forced_length or length_cap(max(map(len, sources))),
                disable_unk=True,
                suppress_sequences=[[self.targets[BOS]], [self.targets[PAD]]],
            )

        results = _in_sorted_batches(translate, task.sources, len, batch)
        return [
            [
                Candidate([self.ids[piece] for piece in pieces], score)
                for pieces, score in zip(result.hypotheses, result.scores or [0], strict=True)
            ]
            for result in results
        ]

    def score(self, outputs: list[Tokens], sources: list[Tokens], batch: int) -> list[float]:
        def score(pairs: list[tuple[Tokens, Tokens]]) -> Any:
            return self.reverse.score_batch(
                [[self.targets[token] for token in output] for output, _ in pairs],
                [[self.sources[token] for token in source] for _, source in pairs],
            )

        pairs = list(zip(outputs, sources, strict=True))
        results = _in_sorted_batches(score, pairs, lambda pair: (len(pair[1]), len(pair[0])), batch)
        return [sum(result.log_probs) for result in results]


def _in_sorted_batches(
    run: Callable[[list[Any]], list[Any]], items: list[Any], length: Callable[[Any], Any], size: int
) -> list[Any]:
    """CTranslate2's own batching pads the scored side, and has one length cap for all its batches."""
    results: dict[int, Any] = {}
    for rows in chunks(sorted(range(len(items)), key=lambda row: length(items[row])), size):
        results.update(zip(rows, run([items[row] for row in rows]), strict=True))
    return [results[row] for row in range(len(items))]


class Ours:
    """At the batch size that the workflow uses, untuned."""

    name, prunes = "ours", False

    def __init__(self, folders: list[Path], precision: str, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.forward, self.reverse = (Model(folder, device, precision).network for folder in folders)

    def tune(self, task: Task) -> str:
        if self.on_gpu:
            self.lists(task)  # to warm up
        return "default"

    def lists(self, task: Task) -> Lists:
        cap = (lambda _: task.forced_length or 0) if task.forced_length else length_cap
        reverse, prune_at = None if task.gamma is None else self.reverse, task.gamma if self.prunes else None
        return nbest_lists(self.forward, reverse, task.sources, task.beam, cap=cap, prune_at=prune_at)


class Pruning(Ours):
    """As a shard of the pseudo-corpus is made."""

    name, prunes = "ours, pruned", True

    def __init__(self, folders: list[Path], precision: str, device: str) -> None:
        super().__init__(folders, precision, device)
        self.tie_breakers = None
        if precision == "int8":
            self.tie_breakers = TieBreakers(*(Model(folder, device).network for folder in folders))

    def lists(self, task: Task) -> Lists:
        lists = super().lists(task)
        if self.tie_breakers and task.gamma is not None:
            return self.tie_breakers.applied_to(task.sources, lists, task.gamma)
        return lists


class Contender:
    """It starts to load at once. If it fails, it says so and answers None, so that the others go on."""

    def __init__(
        self, kind: type[Peer | Ours], folders: list[Path], precision: str, device: str, threads: int
    ) -> None:
        self.kind, self.precision, self.failed = kind, precision, False
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._loading = self._process.submit(_load, kind, folders, precision, device, threads)

    def loaded(self) -> bool:
        if not self._answer(self._loading, "load"):
            self.stop()
        return not self.failed

    def stop(self) -> None:
        self._process.shutdown()

    def ask(self, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._answer(self._process.submit(work, *arguments), work.__name__)
        except BrokenProcessPool:
            self.failed = True
            print(f"{self.kind.name} in {self.precision} is left out: its process has died.", flush=True)
            return None

    def _answer(self, future: Future[Any], what: str) -> Any:
        if not (error := future.exception()):
            return future.result()
        self.failed = True
        print(f"{self.kind.name} in {self.precision} is left out of `{what}`: {error!r}", flush=True)
        traceback.print_exception(error)
        return None


_LOADED: list[Peer | Ours] = []
_MEMORY: list[Resident | TorchGpu | DriverPool] = []


def _load(kind: Any, folders: list[Path], precision: str, device: str, threads: int) -> bool:
    prepare_process(threads)  # its allocator settings serve every contender
    torch.set_num_threads(threads)
    if precision == "fp32":
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # cuBLAS obeys this, whatever an engine asks of it
    if kind is CTranslate2:
        if torch.backends.cpu.get_cpu_capability() == "AVX512":  # which its own kernels use only if told to
            os.environ.setdefault("CT2_FORCE_CPU_ISA", "AVX512")
        import ctranslate2  # noqa: F401  (like torch, it does not count as memory)
    _MEMORY.append(Resident() if device == "cpu" else DriverPool() if kind is CTranslate2 else TorchGpu())
    _LOADED.append(kind(folders, precision, device))
    if device == "cuda":  # kernels are loaded or compiled at their first use, which all can do side by side
        for beam, gamma in [(1, None), (2, 1)]:
            _LOADED[0].lists(Task([[RESERVED_IDS] * 8] * 2, beam, gamma, 8))
    gc.freeze()  # as in a job of the workflow
    return True


def tune(task: Task) -> str:
    return _LOADED[0].tune(task)


def operations(task: Task) -> int:
    with counting() as counts:
        _LOADED[0].lists(task)
    return sum(counts)


def timed(task: Task) -> Run:
    winners: list[Tokens] = []
    _MEMORY[0].restart()
    seconds = seconds_for(
        lambda: winners.extend(best_candidate(own, task.gamma).tokens for own in _LOADED[0].lists(task))
    )
    return Run(winners, seconds, _MEMORY[0].peak_mb())


def release() -> None:
    gc.collect()
    _MEMORY[0].release()
