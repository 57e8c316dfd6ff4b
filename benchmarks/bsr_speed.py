"""Time greedy, beam 5 and BSR beside stock fairseq and CTranslate2. Linux only.

All have the same weights, sentences and threads, and take turns. Without --models, the weights are untrained
ones of the paper's IWSLT size, and every output is forced to the length of its source.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import torch

from amortized_nmt.corpus.dictionaries import write_dictionaries
from amortized_nmt.corpus.segmenters import Merges
from amortized_nmt.corpus.text import read_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.model_text import ModelText
from amortized_nmt.models import Model
from amortized_nmt.search.devices import DTYPES, choose_device, device_name, fast_precisions
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.tokens import RESERVED_IDS, Tokens
from contenders import (
    CTRANSLATE2_TYPES,
    Contender,
    CTranslate2,
    Fairseq,
    Ours,
    Pruning,
    Run,
    Task,
    operations,
    release,
    timed,
    tune,
)
from operations import matmul_peak
from random_models import IWSLT_LENGTH, Form, random_sentences, random_weights

FIRST_RERANKING_BEAM = 10
ENGINES = ["fairseq", "ctranslate2", "ours"]
CANDIDATES = {"cpu": (2000, 100), "cuda": (5000, 4000)}  # with trained models, and with untrained ones
LONG_GPU_SECONDS = 1  # of timed runs, after which a contender repeats no more


def untrained_teachers(scratch: Path) -> list[Path]:
    # Here, so that the contenders' processes, which import this file, do not load fairseq.
    from amortized_nmt.training.arguments import model_arguments
    from amortized_nmt.training.saving import write_model

    form, vocabulary = Form(), scratch / "vocabulary.json"
    words = {"de": form.source_words, "en": form.target_words}
    pieces = {
        language: [f"w{token}" for token in range(RESERVED_IDS, size)] for language, size in words.items()
    }
    write_dictionaries(vocabulary, Merges(b"#version: 0.2\nw 1\n"), None, pieces)
    shape = Architecture(tied_embeddings="none")
    for seed, (languages, own) in enumerate([(["de", "en"], form), (["en", "de"], form.reversed())]):
        arguments, weights = (
            model_arguments("autoregressive", languages, shape, 250),
            random_weights(own, seed),
        )
        write_model(
            scratch / languages[0],
            "autoregressive",
            languages,
            shape,
            250,
            vocabulary,
            arguments,
            weights,
            {},
        )
    return [scratch / "de", scratch / "en"]


def timed_sentences(forward: Path, files: list[Path], length: int | None) -> tuple[list[Tokens], list[str]]:
    """Sources and references, in the order in which they are timed."""
    lines, references = zip(
        *(pair for pair in read_pairs(files[0], files[1]) if pair[0].strip()), strict=True
    )
    sources = ModelText(forward).encode_sources(lines, str(files[0]))
    order = sorted(range(len(sources)), key=lambda row: abs(len(sources[row]) - length) if length else 0)
    return [sources[row] for row in order], [references[row] for row in order]


def contenders_for(folders: list[Path], scratch: Path, options: argparse.Namespace) -> list[Contender]:
    """They load side by side. Those that cannot are left out."""
    fast = fast_precisions(torch.device(options.device))

    def start(engine: str, kinds: list[type], models: list[Path], precisions: list[str]) -> list[Contender]:
        return [
            Contender(kind, models, precision, options.device, options.threads)
            for precision in precisions
            for kind in kinds
            if engine in options.engines and precision in options.precisions
        ]

    stock = start("fairseq", [Fairseq], folders, [each for each in fast if each != "int8"])
    ours = start("ours", [Ours, Pruning], folders, fast)
    exports = [scratch / f"{folder.name}.exported" for folder in folders]
    if "ctranslate2" in options.engines:
        try:
            from amortized_nmt.exporting.conversion import convert  # here, since it needs CTranslate2

            for folder, export in zip(folders, exports, strict=True):
                convert(folder, "fp32", export)  # so that int8 is CTranslate2's own, made as it loads
        except (ImportError, OSError) as error:
            print(f"CTranslate2 is left out: {error!r}")
            return stock + ours
    return (
        stock + start("ctranslate2", [CTranslate2], exports, list(CTRANSLATE2_TYPES[options.device])) + ours
    )


class Judge:
    """Scores every contender's outputs alike, in fp32."""

    def __init__(
        self, folders: list[Path], sources: list[Tokens], references: list[str], gamma: float, device: str
    ) -> None:
        self.forward, self.reverse = (Model(folder, device) for folder in folders)
        self.sources, self.references, self.gamma = sources, references, gamma

    def reward(self, outputs: list[Tokens]) -> float:
        pairs = both_rewards(self.forward, self.reverse, self.sources[: len(outputs)], outputs)
        return fmean(there + self.gamma * back for there, back in pairs)

    def bleu(self, outputs: list[Tokens]) -> str:
        if not self.references:
            return ""
        metric = bleu_metric(
            BleuForLanguage(language=self.forward.description.target), self.references[: len(outputs)]
        )
        return f"{metric.corpus_score(list(map(self.forward.vocabulary.decode, outputs)), None).score:.2f}"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


class Result(NamedTuple):
    batch: str
    operations: int | None
    runs: list[Run]


def interleaved(
    contenders: list[Contender], task: Task, repeats: int, peaks: dict[str, float]
) -> dict[Contender, Result]:
    """On a processor, whose speed drifts."""
    sizes = {each: each.ask(tune, task) for each in contenders}
    # Counting also warms ours up.
    results = {
        each: Result(size, each.ask(operations, task) if issubclass(each.kind, Ours) else None, [])
        for each, size in sizes.items()
        if size
    }
    for _ in range(repeats):
        for contender, result in results.items():
            result.runs.append(contender.ask(timed, task))
        peaks |= {name: max(peak, matmul_peak(name, torch.device("cpu"))) for name, peak in peaks.items()}
    return {each: result for each, result in results.items() if all(result.runs)}


def gpu_turn(contender: Contender, task: Task, repeats: int, count: bool) -> Result | None:
    """All its runs together, so that they find its memory cached and the next contender finds it free."""
    torch.cuda.empty_cache()  # the judge's
    size = contender.ask(tune, task)  # which also warms up
    runs: list[Run] = []
    while size and all(runs) and len(runs) < repeats and sum(run.seconds for run in runs) < LONG_GPU_SECONDS:
        runs.append(contender.ask(timed, task))
    ran = runs and all(runs)
    result = Result(size, contender.ask(operations, task) if count else None, runs) if ran else None
    contender.ask(release)
    return result


def race(contenders: list[Contender], task: Task, repeats: int, judge: Judge) -> None:
    device = judge.forward.device
    peaks = {each.precision: 0.0 for each in contenders if issubclass(each.kind, Ours)}
    if device.type == "cpu":
        results = interleaved(contenders, task, repeats, peaks)
    else:
        turns = {each: gpu_turn(each, task, repeats, issubclass(each.kind, Ours)) for each in contenders}
        results = {each: result for each, result in turns.items() if result}
        peaks = {name: matmul_peak(name, device) for name in peaks}
    method = "greedy" if task.beam == 1 else f"{'beam' if task.gamma is None else 'BSR'} {task.beam}"
    count = len(task.sources)
    outputs = {(each.kind, each.precision): result.runs[0].winners for each, result in results.items()}
    stock = outputs.get((Fairseq, "fp32"))
    print(
        f"\n{method}, {count} sentences of {fmean(map(len, task.sources)):.1f} subwords. Peaks:",
        ", ".join(f"{name} {peak / 1e9:.0f} G/s" for name, peak in peaks.items()),
    )
    row(
        "engine",
        "precision",
        "batch",
        "sentences/s (range)",
        "MiB",
        "reward",
        "BLEU",
        "as fairseq's",
        "G a sentence",
        "of peak",
    )
    for contender, (size, needed, runs) in results.items():
        rates, winners = [count / run.seconds for run in runs], runs[0].winners
        work = (
            [
                f"{needed / count / 1e9:.3g}",
                f"{needed / count * median(rates) / peaks[contender.precision]:.0%}",
            ]
            if needed
            else ["", ""]
        )
        speed = f"{median(rates):.4g} ({min(rates):.4g} to {max(rates):.4g})"
        quality = f"{judge.reward(winners):.3f}", judge.bleu(winners)
        same = sum(map(list.__eq__, winners, stock)) if stock else ""
        row(
            contender.kind.name,
            contender.precision,
            size,
            speed,
            f"{max(run.peak_mb for run in runs):.0f}",
            *quality,
            same,
            *work,
        )


def compare_precisions(contenders: list[Contender], beams: list[int], judge: Judge) -> None:
    """On the whole set. The gap is that between the greedy and BSR outputs of the first precision."""

    def run_of(contender: Contender, task: Task) -> Run | None:
        if judge.forward.device.type == "cpu":
            return contender.ask(timed, task)
        result = gpu_turn(contender, task, 1, count=False)
        return result.runs[0] if result else None

    ours = [each for each in contenders if each.kind is Pruning]
    if not ours or not (plain := run_of(ours[0], Task(judge.sources, 1, None, None))):
        return
    greedy = judge.reward(plain.winners)
    print(f"\nQuality on {len(judge.sources)} sentences. Greedy's reward is {greedy:.3f}.")
    row("b", "precision", "BLEU", "reward", "share of the gap lost", "sentences/s", "MiB")
    for beam in beams:
        task = Task(judge.sources, beam, judge.gamma, None)
        runs = {each: run for each in ours if (run := run_of(each, task))}
        rewards = [judge.reward(run.winners) for run in runs.values()]
        for (contender, run), reward in zip(runs.items(), rewards, strict=True):
            lost, rate = (rewards[0] - reward) / (rewards[0] - greedy), len(run.winners) / run.seconds
            row(
                beam,
                contender.precision,
                judge.bleu(run.winners),
                f"{reward:.3f}",
                f"{lost:.1%}",
                f"{rate:.4g}",
                f"{run.peak_mb:.0f}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder with the models `forward` and `reverse`")
    parser.add_argument("--test", type=Path, nargs=2, metavar=("SOURCES", "REFERENCES"))
    parser.add_argument(
        "--length", type=int, help="time the test sentences nearest to so many subwords, not the first ones"
    )
    parser.add_argument("--beams", type=int, nargs="*", default=[1, 5, 10, 50, 100], help="from 10 on, BSR")
    parser.add_argument("--quality-beams", type=int, nargs="*", default=[50, 100])
    parser.add_argument(
        "--candidates",
        type=int,
        help="sentences times the beam (default: 2,000, or untrained 100; on a GPU, 5,000 or 4,000)",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--precisions", nargs="+", choices=list(DTYPES), default=list(DTYPES))
    parser.add_argument("--gamma", type=float, default=0.5)
    for name, default in {"threads": 1, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if bool(options.models) != bool(options.test):
        parser.error("--models and --test go together")
    if options.length and not options.test:
        parser.error("--length chooses among the sentences of --test")
    try:
        device = choose_device(options.device)
    except UserError as error:
        parser.error(str(error))
    candidates = options.candidates or CANDIDATES[device.type][not options.models]
    torch.set_num_threads(options.threads)
    print(f"{device_name(device)}, {options.threads} threads, γ = {options.gamma}")
    with tempfile.TemporaryDirectory() as scratch:
        if options.models:
            folders = [options.models / "forward", options.models / "reverse"]
            sources, references = timed_sentences(folders[0], options.test, options.length)
        else:
            folders, references = untrained_teachers(Path(scratch)), []
            sources = random_sentences(Form(), [IWSLT_LENGTH] * candidates)
        started = contenders_for(folders, Path(scratch), options)
        judge = Judge(folders, sources, references, options.gamma, device.type)
        contenders = [each for each in started if each.loaded()]
        for beam in options.beams:
            gamma = options.gamma if beam >= FIRST_RERANKING_BEAM else None
            sample = sources[: max(2, candidates // beam)]
            task = Task(sample, beam, gamma, None if references else IWSLT_LENGTH)
            race(
                [each for each in contenders if gamma is not None or each.kind is not Pruning],
                task,
                options.repeats,
                judge,
            )
        if references and options.quality_beams:
            compare_precisions(contenders, options.quality_beams, judge)
    for contender in started:
        contender.stop()
    if any(each.failed and issubclass(each.kind, Ours) for each in started):
        sys.exit("our engine failed")


if __name__ == "__main__":
    main()
