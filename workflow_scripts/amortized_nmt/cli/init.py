"""`amortized-nmt init`."""

import re
import shlex
from pathlib import Path

import yaml

from amortized_nmt.cli.packaged import WORKFLOW
from amortized_nmt.corpus.text import COMPRESSED_SUFFIXES, ENCODING_FLAG, read_pairs
from amortized_nmt.errors import UserError
from amortized_nmt.progress import log
from amortized_nmt.settings.loading import validate_study, with_bases
from amortized_nmt.stored.atomic import publishing_text

FEWEST_PAIRS = {"small": 0, "base": 100_000, "big": 3_000_000}
_NOT_LANGUAGES = {"txt", "src", "tgt", "trg", "ref", "tsv", "csv", "raw", "tok", "bpe"}


def init_study(
    folder: Path,
    preset: str | None,
    source: str | None,
    target: str | None,
    train: list[Path] | None,
    valid: list[Path] | None,
    test: list[Path] | None,
    encoding: str,
) -> None:
    config = folder / "config.yaml"
    if config.exists():
        raise UserError(f"{config} exists already: edit it, or choose another folder")
    if train or valid or test or source or target:
        splits = {"train": train or [], "valid": valid or [], "test": test or []}
        content = _own_corpus(folder, preset, source, target, splits, encoding)
    else:
        content = _whole_study(folder, preset or "demo")
    with publishing_text(config) as file:
        file.write(content)
    log.info(f"wrote {config}. Start the study with: amortized-nmt run {shlex.quote(str(folder))}")


def _whole_study(folder: Path, preset: str) -> str:
    """A preset that extends another brings that file along."""
    studies = {"demo": WORKFLOW / "config.yaml"}
    studies |= {file.stem: file for file in sorted(WORKFLOW.glob("studies/*.yaml"))}
    if preset in FEWEST_PAIRS:
        raise UserError(f"the preset {preset} holds no data: add --train, --valid and --test")
    if preset not in studies:
        raise UserError(f"there is no preset {preset}: choose from {', '.join([*studies, *FEWEST_PAIRS])}")
    for base, *_ in with_bases(studies[preset])[:-1]:
        if (folder / base.name).exists():
            raise UserError(f"{folder / base.name} exists already: choose another folder")
        with publishing_text(folder / base.name) as file:
            file.write(base.read_text(encoding="utf-8"))
    return studies[preset].read_text(encoding="utf-8")


def _own_corpus(
    folder: Path,
    preset: str | None,
    source: str | None,
    target: str | None,
    splits: dict[str, list[Path]],
    encoding: str,
) -> str:
    for split, files in splits.items():
        if len(files) != 2:
            raise UserError(f"--{split} needs two files, source then target, with a sentence a line")
    if preset is not None and preset not in FEWEST_PAIRS:
        raise UserError(f"with your own corpus, --preset is one of {', '.join(FEWEST_PAIRS)}, not {preset}")
    named = [_language_of(file) for file in splits["train"]]
    source, target = source or named[0], target or named[1]
    if not source or not target:
        raise UserError("name the languages with --source and --target")
    for split, files in splits.items():
        if source != target and [_language_of(file) for file in files] == [target, source]:
            raise UserError(f"--{split}: {files[0]} and {files[1]} seem swapped: {source} comes first")
    pairs = {
        split: sum(1 for _ in read_pairs(files[0], files[1], encoding, ENCODING_FLAG))
        for split, files in splits.items()
    }
    size = preset or [name for name, fewest in FEWEST_PAIRS.items() if pairs["train"] >= fewest][-1]
    corpus: dict[str, object] = {"source": source, "target": target, "encoding": encoding}
    corpus |= {split: [str(file.absolute()) for file in files] for split, files in splits.items()}
    study = {"study": _study_name(folder), "seeds": [1], "corpus": corpus}
    content = "\n".join(
        [
            "# Results go to results/<study>/ beside this file. Each split is a source and a target file.",
            yaml.safe_dump(study, sort_keys=False, allow_unicode=True, width=10_000),
            (WORKFLOW / "studies" / "sizes" / f"{size}.yaml").read_text(encoding="utf-8"),
        ]
    )
    validate_study(yaml.safe_load(content), {}, "init")
    log.info(f"{pairs['train']:,} training pairs from {source} to {target}: using the preset {size}")
    return content


def _language_of(file: Path) -> str | None:
    """The `de` of train.de or train.de.gz."""
    plain = file.with_suffix("") if file.suffix.lower() in COMPRESSED_SUFFIXES else file
    code = plain.suffix[1:]
    return code if re.fullmatch("[a-z]{2,3}", code) and code not in _NOT_LANGUAGES else None


def _study_name(folder: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", folder.resolve().name).strip("_-")[:64]
    return name if name and name.lower() != "published" else "study"
