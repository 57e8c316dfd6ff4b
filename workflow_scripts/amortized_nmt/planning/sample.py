"""Time untrained models of the teachers' architectures, on a sample of its corpus."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from amortized_nmt.corpus.text import count_lines, read_pairs
from amortized_nmt.planning.forecast import Sample
from amortized_nmt.search.devices import DTYPES, choose_precision, device_name
from amortized_nmt.search.network import Network
from amortized_nmt.search.rerank import nbest_lists
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.schema import Study
from amortized_nmt.stored.model_folder import read_description
from amortized_nmt.tokens import PAD, Tokens
from amortized_nmt.training.launch import build_trainer
from amortized_nmt.training.task import Job, Task

_SAMPLE_PAIRS = 2000
_SECONDS_EACH = 5


def time_sample(
    study: Study, data: Path, train: list[Path], valid: list[Path], subwords: Path, device: str
) -> Sample:
    # One pass at a time: an update of many passes would take long, and tell no more.
    training = study.training.model_copy(
        update={"batch_tokens": study.training.batch_tokens // study.training.passes}
    )

    def untrained(teacher: str) -> tuple[Any, Network]:
        form, step = study.teacher(teacher).model, -1 if teacher == "reverse" else 1
        if study.teachers:
            form = Architecture(**read_description(study.given_models[teacher]).architecture)
        languages, unused = [study.corpus.source, study.corpus.target][::step], Path()
        shared = (training, study.bleu_into(languages[1]), study.cleaning.max_length, 1, unused, unused)
        trainer = build_trainer(Job(data, valid[::step], subwords, languages, form, *shared, device), Task)[0]
        place = trainer.task.device
        precision = choose_precision(study.pseudo_corpus.precision or study.search.precision, place)
        weights = {name: weight.clone() for name, weight in trainer.get_model().state_dict().items()}
        return trainer, Network(weights, form.heads, form.pre_norm, (), place, DTYPES[precision])

    scorer = untrained("reverse")[1]
    trainer, network = untrained("forward")
    task, pairs = trainer.task, count_lines(train[0])
    sample = list(islice(read_pairs(train[0], train[1]), 0, None, max(1, pairs // _SAMPLE_PAIRS)))
    sources, targets = ([task.vocabularies[side].encode(pair[side]) for pair in sample] for side in (0, 1))
    ratio = sum(map(len, targets)) / sum(map(len, sources))

    def search(reverse: Network | None, beam: int, batch: list[Tokens]) -> None:
        # An untrained model does not stop by itself, so it is stopped at the corpus's ratio of lengths.
        nbest_lists(
            network,
            reverse,
            batch,
            beam,
            study.resources.search_batch_tokens,
            lambda length: round(ratio * length) + 1,
        )

    def seconds_a_sentence(reverse: Network | None, beam: int) -> float:
        count = 4
        search(reverse, beam, sources[:1])  # a first call may load libraries or compile kernels
        while (
            seconds := _timed(partial(search, reverse, beam, sources[:count]))
        ) < _SECONDS_EACH / 2 and count < len(sources):
            count *= 2
        return seconds / len(sources[:count])

    searches = {
        "greedy": (None, 1),
        "beam": (None, study.search.baseline_beam),
        "bsr": (scorer, max(study.rerank.beam)),
    }
    search_seconds = {name: seconds_a_sentence(*each) for name, each in searches.items()}

    batches = trainer.get_train_iterator(1).next_epoch_itr()
    seconds: list[float] = []
    tokens = []
    for batch in batches:
        seconds.append(_timed(partial(trainer.train_step, [batch])))
        tokens.append(int((batch["target"] != PAD).sum()))
        if sum(seconds[1:]) > _SECONDS_EACH:
            break
    return Sample(
        device=device_name(task.device),
        pairs=pairs,
        target_length=fmean(map(len, targets)) + 1,
        source_length=fmean(map(len, sources)) + 1,
        parameters=sum(weight.numel() for weight in trainer.get_model().parameters()),
        training_seconds=fmean(seconds[1:] or seconds) / training.batch_tokens,  # the first warms up
        batch_fill=fmean(tokens) / training.batch_tokens,
        search_seconds=search_seconds,
    )


def _timed(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started
