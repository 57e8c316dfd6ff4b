"""Time greedy, beam 5 and BSR beside stock fairseq and CTranslate2, on the processor. Linux only.

All have the same weights, sentences and threads, and take turns. Without --models, the weights are untrained
ones of the paper's IWSLT size, and every output is forced to the length of its source.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean, median

import torch

from amortized_nmt.corpus.dictionaries import write_dictionaries
from amortized_nmt.corpus.segmenters import Merges
from amortized_nmt.corpus.text import read_pairs
from amortized_nmt.evaluation.metrics import bleu_metric
from amortized_nmt.evaluation.rewards import both_rewards
from amortized_nmt.exporting.conversion import convert
from amortized_nmt.models import Model
from amortized_nmt.search.devices import device_name, fast_precisions
from amortized_nmt.settings.architecture import Architecture
from amortized_nmt.settings.evaluation import BleuForLanguage
from amortized_nmt.tokens import RESERVED_IDS, Tokens
from contenders import Contender, CTranslate2, Fairseq, Ours, Pruning, Run, Task, operations, timed, tune
from operations import matmul_peak
from random_models import IWSLT_LENGTH, Form, random_sentences, random_weights

CPU, FIRST_RERANKING_BEAM = torch.device("cpu"), 10
NAMES = {Fairseq: "stock fairseq", CTranslate2: "CTranslate2", Ours: "ours", Pruning: "ours, pruned"}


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


def contenders_for(folders: list[Path], scratch: Path, threads: int) -> list[Contender]:
    precisions = fast_precisions(CPU)
    found = [Contender(Fairseq, folders, each, threads) for each in precisions if each != "int8"]
    exports = [scratch / f"{folder.name}.exported" for folder in folders]
    for folder, export in zip(folders, exports, strict=True):
        convert(folder, "fp32", export)  # so that int8 is CTranslate2's own quantisation, made as it loads
    found += [Contender(CTranslate2, exports, each, threads) for each in ("fp32", "int8")]
    return found + [
        Contender(kind, folders, each, threads) for each in precisions for kind in (Ours, Pruning)
    ]


class Judge:
    """Scores every contender's outputs alike, in fp32."""

    def __init__(
        self, folders: list[Path], sources: list[Tokens], references: list[str], gamma: float
    ) -> None:
        self.forward, self.reverse = (Model(folder, "cpu") for folder in folders)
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


def race(contenders: list[Contender], task: Task, repeats: int, judge: Judge) -> None:
    sizes = [each.ask(tune, task) for each in contenders]
    # Counting also warms ours up.
    counts = [each.ask(operations, task) if issubclass(each.kind, Ours) else None for each in contenders]
    rounds: list[list[Run]] = []
    peaks = dict.fromkeys(fast_precisions(CPU), 0.0)
    for _ in range(repeats):
        rounds.append([each.ask(timed, task) for each in contenders])
        peaks = {name: max(peak, matmul_peak(name, CPU)) for name, peak in peaks.items()}
    method = "greedy" if task.beam == 1 else f"{'beam' if task.gamma is None else 'BSR'} {task.beam}"
    count, stock = len(task.sources), rounds[0][0].winners
    print(
        f"\n{method}, {count} sentences. Peaks:",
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
    for contender, size, needed, runs in zip(
        contenders, sizes, counts, zip(*rounds, strict=True), strict=True
    ):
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
        quality = f"{judge.reward(winners):.3f}", judge.bleu(winners), sum(map(list.__eq__, winners, stock))
        row(
            NAMES[contender.kind],
            contender.precision,
            size,
            speed,
            f"{max(run.peak_mb for run in runs):.0f}",
            *quality,
            *work,
        )


def compare_precisions(contenders: list[Contender], beams: list[int], judge: Judge) -> None:
    """On the whole set. The gap is that between fp32's greedy and BSR outputs."""
    ours = [each for each in contenders if each.kind is Pruning]
    greedy = judge.reward(ours[0].ask(timed, Task(judge.sources, 1, None, None)).winners)
    print(f"\nQuality on {len(judge.sources)} sentences. Greedy's reward is {greedy:.3f}.")
    row("b", "precision", "BLEU", "reward", "share of the gap lost", "sentences/s", "MiB")
    for beam in beams:
        runs = [each.ask(timed, Task(judge.sources, beam, judge.gamma, None)) for each in ours]
        rewards = [judge.reward(run.winners) for run in runs]
        for contender, run, reward in zip(ours, runs, rewards, strict=True):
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
    parser.add_argument("--beams", type=int, nargs="*", default=[1, 5, 10, 50, 100], help="from 10 on, BSR")
    parser.add_argument("--quality-beams", type=int, nargs="*", default=[50, 100])
    parser.add_argument(
        "--candidates", type=int, help="sentences times the beam (default: 2,000; untrained, 100)"
    )
    parser.add_argument("--gamma", type=float, default=0.5)
    for name, default in {"threads": 1, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if bool(options.models) != bool(options.test):
        parser.error("--models and --test go together")
    torch.set_num_threads(options.threads)
    print(f"{device_name(CPU)}, {options.threads} threads, γ = {options.gamma}")
    with tempfile.TemporaryDirectory() as scratch:
        if options.models:
            folders = [options.models / "forward", options.models / "reverse"]
            lines, references = map(
                list, zip(*(pair for pair in read_pairs(*options.test) if pair[0].strip()), strict=True)
            )
            sources = Model(folders[0], "cpu").encode_sources(lines, str(options.test[0]))
        else:
            folders, references = untrained_teachers(Path(scratch)), []
            sources = random_sentences(Form(), [IWSLT_LENGTH] * (options.candidates or 100))
        judge = Judge(folders, sources, references, options.gamma)
        contenders = contenders_for(folders, Path(scratch), options.threads)
        for beam in options.beams:
            gamma = options.gamma if beam >= FIRST_RERANKING_BEAM else None
            sample = sources[: max(2, (options.candidates or (2000 if references else 100)) // beam)]
            task = Task(sample, beam, gamma, None if references else IWSLT_LENGTH)
            race(
                [each for each in contenders if gamma is not None or each.kind is not Pruning],
                task,
                options.repeats,
                judge,
            )
        if references and options.quality_beams:
            compare_precisions(contenders, options.quality_beams, judge)


if __name__ == "__main__":
    main()
