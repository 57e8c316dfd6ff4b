"""`amortized-nmt init`."""

import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from amortized_nmt.cli.given_corpus import GivenCorpus
from amortized_nmt.errors import UserError
from amortized_nmt.model_text import ModelText
from amortized_nmt.packaged import WORKFLOW
from amortized_nmt.progress import log
from amortized_nmt.settings.loading import validate_study, with_bases
from amortized_nmt.stored.atomic import publishing_text
from amortized_nmt.stored.model_folder import read_description, writes_lower_case

FEWEST_PAIRS = {"small": 0, "base": 100_000, "big": 3_000_000}
_SYSTEMS = "systems: [greedy, beam, bsr, kd, kd_beam, il, q, rl, kd_int8]  # what the report compares"
_GIVEN_BY_TEACHERS = re.compile(r"^(?:model|subwords):\n(?: .*\n)*\n?", re.MULTILINE)
_SYNTHETIC_RL = re.compile(r"^rl:.*\n(?: .*\n)*", re.MULTILINE)
_PLAIN_RL = """rl:
  round_sentences: 4000
  training: {learning_rate: 1e-4, max_updates: 3000, batch_tokens: 2048}
"""


def init_study(
    folder: Path,
    preset: str | None,
    source: str | None,
    target: str | None,
    train: list[list[Path]] | None,
    valid: list[list[Path]] | None,
    test: list[list[Path]] | None,
    monolingual: list[Path] | None,
    forward: Path | None,
    reverse: Path | None,
    encoding: str,
    columns: list[str] | None = None,
    **file_options: str | bool | None,
) -> None:
    """`columns` and `file_options` are settings of each file that they suit."""
    options: dict[str, Any] = {name: value for name, value in file_options.items() if value is not None}
    if columns:
        options["columns"] = [int(each) if each.isdecimal() else each for each in columns]
    config = folder / "config.yaml"
    if config.exists():
        raise UserError(f"{config} exists already: edit it, or choose another folder")
    if train:
        if preset is not None and preset not in FEWEST_PAIRS:
            raise UserError(
                f"with your own corpus, --preset is one of {', '.join(FEWEST_PAIRS)}, not {preset}"
            )
        teachers = {}
        if forward or reverse:
            source, target = _languages_of_teachers(forward, reverse, source, target)
            teachers = {
                "forward": str(forward and forward.absolute()),
                "reverse": str(reverse and reverse.absolute()),
            }
        splits = {
            name: parts for name, parts in [("train", train), ("valid", valid), ("test", test)] if parts
        }
        corpus = GivenCorpus(splits, monolingual or [], source, target, encoding, options)
        content = _own_corpus(folder, preset, corpus, teachers)
    elif any([valid, test, monolingual, forward, reverse, source, target, options]):
        raise UserError(
            "a study of your own needs --train: a source and a target file, or one that holds both"
        )
    else:
        content = _whole_study(folder, preset or "demo")
    with publishing_text(config) as file:
        file.write(content)
    log.info(f"wrote {config}. Start the study with: amortized-nmt run {shlex.quote(str(folder))}")


def _whole_study(folder: Path, preset: str) -> str:
    """A preset that extends another file brings that along."""
    studies = {"demo": WORKFLOW / "config.yaml"}
    studies |= {file.stem: file for file in sorted(WORKFLOW.glob("studies/*.yaml"))}
    if preset in FEWEST_PAIRS:
        raise UserError(f"the preset {preset} holds no data: add --train")
    if preset not in studies:
        raise UserError(f"there is no preset {preset}: choose from {', '.join([*studies, *FEWEST_PAIRS])}")
    for base, *_ in with_bases(studies[preset])[:-1]:
        if (copy := folder / base.relative_to(studies[preset].parent)).exists():
            raise UserError(f"{copy} exists already: choose another folder")
        with publishing_text(copy) as file:
            file.write(base.read_text(encoding="utf-8"))
    return studies[preset].read_text(encoding="utf-8")


def _languages_of_teachers(
    forward: Path | None, reverse: Path | None, source: str | None, target: str | None
) -> tuple[str, str]:
    if not forward or not reverse:
        raise UserError("--forward and --reverse go together: reranking needs a model for each direction")
    there, back = read_description(forward), read_description(reverse)
    direction = f"{forward} translates {there.source} to {there.target}"
    if (back.target, back.source) != (there.source, there.target):
        raise UserError(
            f"{direction}, so {reverse} should do the opposite, not {back.source} to {back.target}"
        )
    if (source or there.source, target or there.target) != (there.source, there.target):
        raise UserError(f"{direction}: leave out --source and --target, or swap the models")
    ModelText(forward).require_reverse(ModelText(reverse))
    return there.source, there.target


def _own_corpus(folder: Path, preset: str | None, given: GivenCorpus, teachers: dict[str, str]) -> str:
    name = _study_name(folder)
    # Before the files are read, which may take minutes.
    corpus = validate_study({"study": name, "corpus": given.settings}, {}, "init").corpus
    pairs = given.read_through(corpus)
    size = preset or [each for each, fewest in FEWEST_PAIRS.items() if pairs >= fewest][-1]
    sized = (WORKFLOW / "studies" / "sizes" / f"{size}.yaml").read_text(encoding="utf-8")
    if teachers or corpus.monolingual:  # the preset's rl assumes its own model, and few real sources
        sized = _SYNTHETIC_RL.sub(_PLAIN_RL, sized)
    drawn = " and ".join(corpus.drawn_splits)
    blocks = [
        "# Results go to results/<study>/ beside this file.\n"
        + _dumped({"study": name})
        + f"seeds: [1]\n{_SYSTEMS}\n",
        "# A list of two files is a source and a target. A file on its own holds both.\n"
        + _dumped({"corpus": given.settings}),
    ]
    if drawn:
        blocks[-1] += f"  hold_out: {{seed: 1}}  # of {drawn}, which come out of train\n"
    if teachers:
        blocks.append("# They give the architecture and the subwords.\n" + _dumped({"teachers": teachers}))
        blocks += _suited_to(*map(Path, teachers.values()))
    content = "\n".join([*blocks, _GIVEN_BY_TEACHERS.sub("", sized) if teachers else sized])
    log.info(f"{pairs:,} training pairs from {corpus.source} to {corpus.target}: using the preset {size}")
    if drawn:
        log.info(f"{drawn} will be held out of them, by seed")
    if drawn and teachers:
        log.warning(
            "warning: if the teachers learned from these pairs, that inflates every score. "
            "Give --valid and --test"
        )
    return content


def _suited_to(*teachers: Path) -> list[str]:
    blocks = []
    limited = [
        each.max_length
        for each in map(read_description, teachers)
        if each.architecture.get("learned_positions")
    ]
    if limited:
        blocks.append(
            f"cleaning:\n  max_length: {min(limited)}  # what the teachers' learned positions allow\n"
        )
    if writes_lower_case(teachers[0]):
        blocks.append("bleu: {lowercase: true, chrf_lowercase: true}  # as the teachers write\n")
    return blocks


def _dumped(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=10_000)


def _study_name(folder: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", folder.resolve().name).strip("_-")[:64]
    return name if name and name.lower() != "published" else "study"
