"""The `amortized-nmt` command: its arguments, and how failures are reported."""

import argparse
import logging
import math
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from amortized_nmt import __version__
from amortized_nmt.errors import ExpectedError
from amortized_nmt.process import import_entry_point, prepare_process
from amortized_nmt.progress import log
from amortized_nmt.settings.values import MAX_BEAM, MAX_PASSES, known_encoding
from amortized_nmt.tokens import DEFAULT_PASSES


def _number(kind: Callable[[str], float], low: float, high: float, wanted: str) -> Callable[[str], float]:
    def convert(word: str) -> float:
        try:
            value = kind(word)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"should be {wanted}, not {word}")
        return value

    return convert


def _encoding(word: str) -> str:
    try:
        return known_encoding(word)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class _ForEveryFile(argparse.Action):
    """Repeated beside each file, it looks like that file's own. argparse would keep the last for them all."""

    earlier: object = None

    def __call__(
        self, _: object, namespace: argparse.Namespace, value: object, option: str | None = None
    ) -> None:
        value = value if self.nargs != 0 else not str(option).startswith("--no-")
        if self.earlier not in (None, value):
            raise argparse.ArgumentError(
                self, "applies to every file, and is given two values. Set each file's own in config.yaml"
            )
        self.earlier = value
        setattr(namespace, self.dest, value)


class _SwitchForEveryFile(_ForEveryFile, argparse.BooleanOptionalAction):
    pass


def _import_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    parser.add_argument(
        "--dictionary", type=Path, required=True, metavar="FILE", help="of the source, or of both"
    )
    parser.add_argument("--target-dictionary", type=Path, metavar="FILE")
    parser.add_argument(
        "--subwords", type=Path, required=True, metavar="FILE", help="a SentencePiece model, or BPE codes"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL")
    for side in ("source", "target"):
        parser.add_argument(f"--{side}", metavar="CODE", help="(default: as the checkpoint says)")
    parser.add_argument(
        "--moses",
        action=argparse.BooleanOptionalAction,
        help="tokenise first (default: if the dictionary shows it)",
    )
    parser.add_argument("--lowercase", action="store_true", help="its text was lower-cased")
    parser.add_argument(
        "--bpe-vocabulary",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="what apply-bpe had as --vocabulary: of the source, then of the target",
    )
    parser.add_argument(
        "--bpe-threshold",
        type=_number(int, 0, sys.maxsize, "a whole number"),
        default=0,
        metavar="N",
        help="and as --vocabulary-threshold",
    )
    parser.add_argument("--normalise-punctuation", action="store_true", help="before Moses")
    parser.add_argument(
        "--max-length",
        type=_number(int, 1, 1024, "a whole number from 1 to 1,024"),
        metavar="N",
        help="subwords of the longest source that it reads (default: 250)",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="amortized-nmt", description="Move the gain of noisy-channel reranking into a greedy model."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: str, purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        added.set_defaults(function=f"amortized_nmt.{function}")  # imported on use: torch is slow to load
        return added

    init = command("init", "cli.init:init_study", "write DIR/config.yaml for a new study")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument(
        "--preset",
        metavar="NAME",
        help="demo, smoke, multi30k, multi30k_full, multi30k_iwslt, multi30k_long, multi30k_long_seeds, "
        "multi30k_mrt, multi30k_polished, multi30k_rl, multi30k_rl_seeds, multi30k_rounds, multi30k_seeds, "
        "multi30k_students, multi30k_wide, iwslt14_de_en, wmt16_ro_en or wmt14_de_en; "
        "with --train: small, base or big",
    )
    for side in ("source", "target"):
        init.add_argument(
            f"--{side}", metavar="CODE", help=f"the {side} language (default: from the file's name)"
        )
    for split in ("train", "valid", "test"):
        init.add_argument(
            f"--{split}",
            type=Path,
            nargs="+",
            action="append",
            metavar="FILE",
            help="a source and a target file, or one that holds both; repeat the option for more",
        )
    init.add_argument(
        "--monolingual", type=Path, nargs="+", action="extend", metavar="FILE", help="more source sentences"
    )
    init.add_argument(
        "--columns",
        nargs=2,
        action=_ForEveryFile,
        metavar=("SOURCE", "TARGET"),
        help="of a file that holds both: titles, or numbers from 1",
    )
    for name, meaning in {
        "format": "if its name does not say",
        "separator": "of its columns",
        "member": "the file within an archive",
        "translator": "whose references to take from WMT's XML",
    }.items():
        init.add_argument(
            f"--{name}", action=_ForEveryFile, metavar="TEXT", help=f"of such a file: {meaning}"
        )
    for name, meaning in {"header": "its first row is one", "quoted": "its cells are, as in CSV"}.items():
        init.add_argument(f"--{name}", action=_SwitchForEveryFile, help=f"whether {meaning}")
    for teacher in ("forward", "reverse"):
        init.add_argument(f"--{teacher}", type=Path, metavar="MODEL", help="a trained teacher: see `import`")

    run = command("run", "cli.run:run_study", "run the study in DIR")
    run.add_argument("folder", type=Path, metavar="DIR")
    run.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="...", help="targets, then snakemake's options"
    )

    _import_options(
        command("import", "importing.transformer:import_checkpoint", "make a MODEL of a fairseq checkpoint")
    )

    export = command("export", "cli.export:export", "write a CTranslate2 model, with its subwords and a card")
    export.add_argument("model", type=Path, metavar="MODEL")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    export.add_argument("--precision", choices=["fp32", "int8"], default="fp32", help="(default: fp32)")

    translate = command("translate", "cli.translate:translate", "translate standard input, line for line")
    translate.add_argument("model", type=Path, metavar="MODEL")
    translate.add_argument(
        "--beam",
        type=_number(int, 1, MAX_BEAM, f"a whole number from 1 to {MAX_BEAM:,}"),
        metavar="B",
        help="beam width (default: 1, which is greedy; 50 with --reverse)",
    )
    translate.add_argument(
        "--passes",
        type=_number(int, 1, MAX_PASSES, f"a whole number from 1 to {MAX_PASSES}"),
        metavar="N",
        help=f"of a non-autoregressive model, whose --beam is one of lengths (default: {DEFAULT_PASSES})",
    )
    translate.add_argument("--reverse", type=Path, metavar="MODEL", help="rerank the beam with this model")
    translate.add_argument(
        "--gamma", type=_number(float, 0, sys.float_info.max, "0 or more"), metavar="G", help="its weight"
    )
    translate.add_argument(
        "--lm-weight",
        type=_number(float, 0, sys.float_info.max, "0 or more"),
        metavar="W",
        help="that of --lm",
    )
    translate.add_argument(
        "--nbest", type=Path, metavar="FILE", help="also write all candidates, as JSON Lines"
    )
    translate.add_argument(
        "--precision",
        choices=["auto", "fp32", "bf16", "fp16", "int8"],
        help="auto is the fastest that the device has (default: fp32, or an export's own)",
    )

    translate.add_argument(
        "--memory-mb",
        type=_number(int, 1, sys.maxsize, "a whole number from 1"),
        metavar="N",
        help="stay under this",
    )

    score = command("score", "cli.score:score", "print both rewards of each translation")
    score.add_argument("--forward", type=Path, required=True, metavar="MODEL")
    score.add_argument("--reverse", type=Path, required=True, metavar="MODEL")
    score.add_argument("sources", type=Path, metavar="SOURCE")
    score.add_argument("translations", type=Path, metavar="TRANSLATIONS")

    report = command(
        "report", "cli.report:rebuild_report", "make tables, figures and the page from stored scores"
    )
    report.add_argument("results", type=Path, nargs="+", metavar="RESULTS_DIR", help="results/<study>")
    report.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="put the studies side by side, in this folder"
    )

    for each in (translate, score):
        each.add_argument("--lm", type=Path, metavar="MODEL", help="a language model, as a third term")
        each.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
        each.add_argument(
            "--threads", type=_number(int, 1, 1024, "a whole number from 1 to 1,024"), metavar="N"
        )
    for each in (init, translate, score):
        each.add_argument(
            "--encoding",
            type=_encoding,
            action=_ForEveryFile if each is init else "store",
            default="utf-8",
            help="of the input (default: utf-8)",
        )
    return parser


def main() -> int:
    options = vars(_parser().parse_args())
    prepare_process(options.pop("threads", None))
    logging.basicConfig(format="%(message)s")  # before fairseq does, and repeats our lines among its own
    log.setLevel(logging.INFO)
    try:
        import_entry_point(options.pop("function"))(**options)
        sys.stdout.flush()
    except ExpectedError as error:
        log.error(f"error: {error}")
        return error.exit_code
    except OSError as error:
        # Python would flush again on its way out, and fail with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # as in `translate ... | head`
            return 128 + signal.SIGPIPE
        log.error(f"error: {error}")
        return 2 if error.filename else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
