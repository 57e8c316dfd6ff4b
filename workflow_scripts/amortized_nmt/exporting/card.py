"""An export's `README.md`: its data, settings and scores, and how to run it."""

import shutil
from pathlib import Path
from typing import Any

import jinja2
import yaml

from amortized_nmt.corpus.dictionaries import DictionaryCodec
from amortized_nmt.corpus.subwords import Vocabulary
from amortized_nmt.report.notes import leaks_note
from amortized_nmt.stored import model_folder
from amortized_nmt.stored.atomic import publishing, read_json
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.systems import system_named

_METRICS = {"bleu": "BLEU", "chrf": "chrF", "reward": "reward", "sentences_per_second": "sentences/s"}


def with_card(converted: Path, summary: Path | None, scores: Path | None, folder: Path) -> None:
    """The study's facts are used only if they are of these very weights."""
    description = model_folder.read_description(converted)
    codec = Vocabulary(model_folder.vocabulary_file(converted), description.source).codec
    study = read_json(summary) if summary and summary.is_file() else {"models": []}
    own = [
        each
        for each in study["models"]
        if each.get("weights_sha256") == description.training["exported_from"]
        if each["seed"] == description.training.get("seed", each["seed"])  # seeds share given teachers
    ]
    rows = []
    if own and scores and scores.is_file() and study["checksums"].get(scores.name) == file_checksum(scores):
        rows = _score_rows(read_tsv(scores), own[0], description.training["exported_as"])
    settings = {"architecture": description.architecture}
    settings |= {
        key: description.training[key] for key in ("settings", "method") if description.training.get(key)
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("amortized_nmt", "exporting"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    card = templates.get_template("card.md").render(
        model=description,
        name=own[0]["name"] if own else None,
        study=study if own else None,
        before_polishing=settings.get("method", {}).get("before_polishing"),
        metrics=_METRICS.values(),
        rows=rows,
        leaks=leaks_note(study) if own else "",
        settings=yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).strip(),
        inputs=[each for each in study.get("inputs", []) if each["of_corpus"]],
        subwords=codec.segmenter.file_name if isinstance(codec, DictionaryCodec) else model_folder.SUBWORDS,
        codec=codec if isinstance(codec, DictionaryCodec) else None,
    )
    with publishing(folder) as draft:
        shutil.copytree(converted, draft, copy_function=shutil.copyfile)
        (draft / "README.md").write_text(card, encoding="utf-8")


def _score_rows(scores: list[dict[str, str]], model: dict[str, Any], precision: str) -> list[list[str]]:
    """Of this export where the study scored it, and of its original."""
    values: dict[tuple[str, str], dict[str, float]] = {}
    for row in scores:
        system = system_named(row["system"])
        if not system or system.model != model["name"] or int(row["seed"]) != model["seed"]:
            continue
        if system.method == "greedy" or system.precision == precision:
            which = "this export" if system.precision else "its original"
            values.setdefault((row["split"], which), {})[row["metric"]] = float(row["value"])
    return [
        [*key, *(f"{own[metric]:,.2f}" if metric in own else "" for metric in _METRICS)]
        for key, own in sorted(values.items())
    ]
