"""The entry point of every rule: `python -m amortized_nmt.cli.job NAME --log FILE --argument VALUE ...`.

A job's arguments are those of its function, converted by their annotations.
"""

import argparse
import inspect
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, TypeAdapter

from amortized_nmt.cluster.gpus import own_gpus, visible_gpus
from amortized_nmt.errors import ExpectedError, UserError
from amortized_nmt.process import import_entry_point, prepare_process
from amortized_nmt.progress import log
from amortized_nmt.stored.costs import NOTES, recording_cost

MISTAKES_VARIABLE = "AMORTIZED_NMT_MISTAKES"
"""Names a file to which a job adds a user's mistake, for the workflow to repeat as its last words."""

SCHEDULED_VARIABLE = "AMORTIZED_NMT_SCHEDULED"
"""Set for a job whose GPUs a scheduler has chosen."""

_TIMINGS = ("speed", "estimate")  # which must have a GPU to themselves

JOBS = {
    "fetch": "corpus.download:fetch",
    "synthesize": "corpus.synthetic.splits:write_corpus",
    "read_corpus": "corpus.reading:read_corpus",
    "filter_words": "corpus.cleaning:filter_words",
    "hold_out": "corpus.holding_out:hold_out",
    "filter_monolingual": "corpus.monolingual:filter_monolingual",
    "held_out": "corpus.held_out:copy_held_out",
    "filter_text": "corpus.cleaning:filter_text",
    "check_overlap": "corpus.overlap:check_overlap",
    "subwords": "corpus.subwords:learn_subwords",
    "filter_lengths": "corpus.cleaning:filter_lengths",
    "binarize": "training.binarize:binarize",
    "train": "training.launch:train",
    "polish": "training.polish:polish",
    "binarize_language": "training.binarize:binarize_language",
    "train_language_model": "training.language:train_language_model",
    "adopt_vocabulary": "importing.adoption:adopt_vocabulary",
    "adopt_model": "importing.adoption:adopt_model",
    "monolingual_lengths": "pseudo.monolingual:filter_monolingual_lengths",
    "language_scores": "pseudo.rescoring:add_language_scores",
    "reverse_scores": "pseudo.rescoring:add_reverse_scores",
    "convert": "exporting.conversion:convert",
    "export": "exporting.card:with_card",
    "fine_tune": "students.launch:fine_tune",
    "pretrain_nat": "nat.launch:pretrain",
    "tune_nat": "nat.launch:tune_variant",
    "trajectories": "pseudo.trajectories:make_trajectories",
    "gather_trajectories": "pseudo.trajectories:gather_trajectories",
    "grid": "evaluation.grids:write_grid",
    "choose": "evaluation.grids:copy_chosen",
    "search": "pseudo.decoding:search_file",
    "tune": "evaluation.tuning:tune",
    "scatter": "pseudo.shards:scatter",
    "gather": "pseudo.winners:gather",
    "copy": "pseudo.shards:copy_sources",
    "select": "pseudo.winners:select",
    "rewards": "evaluation.rewards:write_rewards",
    "speed": "evaluation.speed:measure_speeds",
    "adopt_translations": "evaluation.outside:adopt_translations",
    "statistics": "evaluation.statistics:write_statistics",
    "fetch_checkpoint": "learned.checkpoints:fetch_checkpoint",
    "learned_metric": "learned.scoring:score_translations",
    "lengths": "evaluation.lengths:write_lengths",
    "similarity": "evaluation.similarity:write_similarity",
    "sentences": "evaluation.sentences:write_sentences",
    "scores": "evaluation.scores:write_scores",
    "decode_at_passes": "pseudo.passes:decode_at_passes",
    "score_passes": "evaluation.passes:write_passes",
    "estimate": "planning.estimate:write_estimate",
    "summary": "evaluation.summary:write_summary",
    "report": "report.build:build_report",
}


def call_with(function: Callable[..., None], words: list[str]) -> None:
    parameters = inspect.signature(function).parameters
    parser = argparse.ArgumentParser(allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name, parameter in parameters.items():
        count = "*" if get_origin(parameter.annotation) in (list, Sequence) else None
        parser.add_argument(f"--{name.replace('_', '-')}", nargs=count)
    given = vars(parser.parse_args(words))
    function(**{name: _convert(value, parameters[name].annotation) for name, value in given.items()})


def _convert(value: str | list[str], kind: Any) -> Any:
    if isinstance(value, str) and inspect.isclass(kind) and issubclass(kind, BaseModel):
        return kind.model_validate_json(value)
    return TypeAdapter(kind).validate_python(None if value == "None" else value)


def _start_logging(file: Path) -> None:
    """Libraries write to the job's log. Our own progress and warnings also reach the terminal."""
    file.parent.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(filename=file, encoding="utf-8", level=logging.INFO, format="%(asctime)s %(message)s")
    logging.captureWarnings(True)
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("[{job}] {message}", style="{", defaults={"job": file.stem}))
    log.addHandler(terminal)


def _run(options: argparse.Namespace, words: list[str]) -> None:
    scheduled, device = SCHEDULED_VARIABLE in os.environ, options.device
    jobs_per_gpu = 1 if scheduled or options.job in _TIMINGS else options.jobs_per_gpu
    with own_gpus(0 if scheduled else options.gpus, jobs_per_gpu):
        gpus = visible_gpus() if options.gpus else []
        cost = recording_cost(
            options.costs, options.log.stem, options.stage, options.threads, gpus, jobs_per_gpu > 1
        )
        with cost if options.costs else nullcontext():
            function = import_entry_point(f"amortized_nmt.{JOBS[options.job]}")
            if scheduled and options.gpus:
                _require_gpus(options.gpus if device != "cpu" else 0)
            call_with(function, [*words, "--device", device] if device else words)
            if gpus:
                _note_gpu_name()


def _note_gpu_name() -> None:
    """After the work, so that a parent of training processes does not start CUDA before them."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        NOTES["gpu_name"] = torch.cuda.get_device_name()


def _require_gpus(promised: int) -> None:
    import torch  # here, because many jobs never need it

    if (found := torch.cuda.device_count() if torch.cuda.is_available() else 0) < promised:
        raise UserError(
            f"this job was promised {promised} GPU, but torch {torch.__version__} finds {found}. "
            "Check that it is a CUDA build that suits the node's driver, or set resources.device to cpu"
        )


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--jobs-per-gpu", type=int, default=1)
    parser.add_argument("--device")
    parser.add_argument("--costs", type=Path)
    parser.add_argument("--stage")
    options, words = parser.parse_known_args()
    prepare_process(options.threads)
    _start_logging(options.log)
    try:
        _run(options, words)
    except ExpectedError as error:
        log.error(f"error: {error}")
        if isinstance(error, UserError) and MISTAKES_VARIABLE in os.environ:
            with Path(os.environ[MISTAKES_VARIABLE]).open("a", encoding="utf-8") as mistakes:
                print(f"error: {error}", file=mistakes)
        return error.exit_code
    except OSError as error:
        log.error(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        log.exception("the job failed")
        return 1
    return 0


if __name__ == "__main__":
    code = main()
    logging.shutdown()
    sys.stdout.flush()
    os._exit(code)  # every output is published by now, and unloading torch takes long
