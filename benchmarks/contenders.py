"""Stock fairseq, CTranslate2 and our engine behind one interface, each in a process of its own."""

import ctypes
import gc
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from amortized_nmt.exported_model import COMPUTE_TYPES
from amortized_nmt.model_text import ModelText
from amortized_nmt.models import Model
from amortized_nmt.process import prepare_process
from amortized_nmt.search.devices import DTYPES
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.tokens import BOS, PAD, Candidate, Tokens, best_candidate, length_cap
from operations import counting
from timing import best_size

Lists = list[list[Candidate]]


class Task(NamedTuple):
    sources: list[Tokens]
    beam: int
    gamma: float | None  # None is no reranking
    forced_length: int | None


class Run(NamedTuple):
    winners: list[Tokens]
    seconds: float
    peak_mb: float  # beyond this file's imports, which include torch and so are not all CTranslate2's


class Peer:
    """Searches, then scores every candidate. Each stage has a batch size of its own, in sentences."""

    def search(self, task: Task, batch: int) -> Lists:
        raise NotImplementedError

    def score(self, outputs: list[Tokens], sources: list[Tokens], batch: int) -> list[float]:
        raise NotImplementedError

    def tune(self, task: Task) -> str:
        found: list[Lists] = []
        start = min(len(task.sources), max(2, 256 // task.beam))
        searching = best_size(lambda size: found.append(self.search(task, size)), start, len(task.sources))
        self.sizes = [searching]
        if task.gamma is not None:
            self.sizes += [
                best_size(lambda size: self._rerank(task, found[-1], size), 64, len(task.sources) * task.beam)
            ]
        return ", ".join(map(str, self.sizes))

    def lists(self, task: Task) -> Lists:
        found = self.search(task, self.sizes[0])
        return found if task.gamma is None else self._rerank(task, found, self.sizes[1])

    def _rerank(self, task: Task, lists: Lists, batch: int) -> Lists:
        sources = [source for source, own in zip(task.sources, lists, strict=True) for _ in own]
        scores = iter(self.score([each.tokens for own in lists for each in own], sources, batch))
        return [[each._replace(reverse=next(scores)) for each in own] for own in lists]


class Fairseq(Peer):
    def __init__(self, folders: list[Path], precision: str) -> None:
        from stock_fairseq import StockModel  # here, so that its memory is not the others'

        self.forward, self.reverse = map(StockModel, folders)
        for model in (self.forward, self.reverse):
            model.models[0].to(DTYPES[precision])

    def search(self, task: Task, batch: int) -> Lists:
        return self.forward.generate(task.sources, task.beam, batch, task.forced_length)

    def score(self, outputs: list[Tokens], sources: list[Tokens], batch: int) -> list[float]:
        return self.reverse.score(outputs, sources, batch)


class CTranslate2(Peer):
    def __init__(self, folders: list[Path], precision: str) -> None:
        import ctranslate2

        options = {"compute_type": COMPUTE_TYPES[precision], "intra_threads": torch.get_num_threads()}
        self.forward, self.reverse = (ctranslate2.Translator(str(each), **options) for each in folders)
        text = ModelText(folders[0])
        self.sources, self.targets = text.source_vocabulary.pieces, text.vocabulary.pieces
        self.ids = {piece: token for token, piece in enumerate(self.targets)}

    def search(self, task: Task, batch: int) -> Lists:
        reranks = task.gamma is not None
        results = self.forward.translate_batch(
            [[self.sources[token] for token in source] for source in task.sources],
            max_batch_size=batch,
            beam_size=task.beam,
            num_hypotheses=task.beam if reranks else 1,
            length_penalty=0 if reranks else 1,
            return_scores=reranks,
            max_decoding_length=task.forced_length or length_cap(max(map(len, task.sources))),
            disable_unk=True,
            suppress_sequences=[[self.targets[BOS]], [self.targets[PAD]]],
        )
        return [
            [
                Candidate([self.ids[piece] for piece in pieces], score)
                for pieces, score in zip(result.hypotheses, result.scores or [0], strict=True)
            ]
            for result in results
        ]

    def score(self, outputs: list[Tokens], sources: list[Tokens], batch: int) -> list[float]:
        sides = (
            [[pieces[token] for token in each] for each in side]
            for pieces, side in [(self.targets, outputs), (self.sources, sources)]
        )
        return [sum(result.log_probs) for result in self.reverse.score_batch(*sides, max_batch_size=batch)]


class Ours:
    """At the batch size that the workflow uses, untuned."""

    prunes = False

    def __init__(self, folders: list[Path], precision: str) -> None:
        self.forward, self.reverse = (Model(folder, "cpu", precision).network for folder in folders)

    def tune(self, task: Task) -> str:
        return "default"

    def lists(self, task: Task) -> Lists:
        cap = (lambda _: task.forced_length or 0) if task.forced_length else length_cap
        reverse, prune_at = None if task.gamma is None else self.reverse, task.gamma if self.prunes else None
        return nbest_lists(self.forward, reverse, task.sources, task.beam, cap=cap, prune_at=prune_at)


class Pruning(Ours):
    prunes = True


class Contender:
    def __init__(self, kind: type[Peer | Ours], folders: list[Path], precision: str, threads: int) -> None:
        self.kind, self.precision = kind, precision
        context = multiprocessing.get_context("spawn")
        self._process = ProcessPoolExecutor(1, context, _load, (kind, folders, precision, threads))

    def ask(self, work: Callable[[Task], Any], task: Task) -> Any:
        return self._process.submit(work, task).result()


_LOADED: list[Peer | Ours] = []
_IDLE_MB: list[float] = []


def _resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _load(kind: Any, folders: list[Path], precision: str, threads: int) -> None:
    prepare_process(threads)  # its allocator settings serve every contender
    torch.set_num_threads(threads)
    _IDLE_MB.append(_resident_mb("VmRSS"))
    _LOADED.append(kind(folders, precision))
    gc.freeze()  # as in a job of the workflow


def tune(task: Task) -> str:
    return _LOADED[0].tune(task)


def operations(task: Task) -> int:
    with counting() as counts:
        _LOADED[0].lists(task)
    return sum(counts)


def timed(task: Task) -> Run:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    started = time.perf_counter()
    winners = [best_candidate(own, task.gamma).tokens for own in _LOADED[0].lists(task)]
    return Run(winners, time.perf_counter() - started, _resident_mb("VmHWM") - _IDLE_MB[0])
