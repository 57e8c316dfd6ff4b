"""`summary.json`: what the report says about a study besides its scores, so that it needs no model."""

import json
from pathlib import Path
from typing import Any

from amortized_nmt.corpus.text import count_lines
from amortized_nmt.errors import UserError
from amortized_nmt.evaluation.preparation import preparation_costs
from amortized_nmt.evaluation.provenance import commit, versions
from amortized_nmt.settings.evaluation import LEARNED_METRICS
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.costs import costs_by_stage
from amortized_nmt.stored.model_folder import CURVES, read_description, weights_file
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.stored.tuned import read_tuned
from amortized_nmt.systems import system_named

FORMAT_VERSION = 1


def write_summary(
    settings: str,
    refinement: str,
    preparation: str,
    references: list[Path],
    inputs: list[Path],
    outside: list[Path],
    cleaning: Path,
    monolingual: list[Path],
    tuned: Path,
    models: list[Path],
    grids: list[Path],
    timings: Path,
    overlaps: list[Path],
    attempts: Path,
    scores: list[Path],
    summary: Path,
) -> None:
    """The first three are JSON: the described settings, those of `nat`, and the jobs behind each student."""
    study, choice, timed = json.loads(settings), read_tuned(tuned), read_json(timings)
    if len(widths := study["rerank"]["beam"]) == 1 and choice.beam != widths[0]:  # which searches then use
        raise UserError(
            f"{tuned} has a beam of {choice.beam}, but rerank.beam is {widths[0]}. Delete it to tune again"
        )
    gpu = timed[0]["device"] if timed[0]["on_gpu"] else None
    spent = preparation_costs(json.loads(preparation), attempts, study["seeds"], choice.beam, gpu)
    systems = {name: system_named(name) for name in study["systems"]}
    content = {
        "format_version": FORMAT_VERSION,
        "study": study["study"],
        "source": study["corpus"]["source"],
        "target": study["corpus"]["target"],
        "synthetic": bool(study["corpus"].get("synthetic")),
        "systems": study["systems"],
        "seeds": study["seeds"],
        "sentences": {path.stem: count_lines(path) for path in references},
        "bootstrap_samples": study["evaluation"]["bootstrap_samples"],
        "learned_metrics": {name: study["evaluation"][name] for name in LEARNED_METRICS},
        "published": study["evaluation"]["published"],
        "cleaning": read_json(cleaning) | ({"monolingual": read_json(monolingual[0])} if monolingual else {}),
        "overlaps": {path.stem: read_json(path)["pairs"] for path in overlaps},
        "costs": [each for each in costs_by_stage(attempts) if each["stage"] != "report"],  # under way
        "preparation": {
            name: spent[each.model] for name, each in systems.items() if each and each.model in spent
        },
        "checksums": {path.name: file_checksum(path) for path in scores},
        "tuned": choice.model_dump(exclude={"format_version"}, exclude_none=True),
        "models": list(map(_described_model, models)),
        "grids": {grid.stem: read_tsv(grid) for grid in grids},
        "refinement": json.loads(refinement),
        "timings": timed,
        "settings": study,
        "inputs": [
            {"name": path.name, "sha256": file_checksum(path), "of_corpus": path in inputs}
            for path in inputs + outside
        ],
        "versions": versions(),
        "commit": commit(),
    }
    _require_chosen_points(content["grids"], content["models"])
    write_json(summary, content)


def _require_chosen_points(grids: dict[str, list[dict[str, str]]], models: list[dict[str, Any]]) -> None:
    for model in models:
        for run in grids.get(model["name"], []):
            is_its_row = run["chosen"] == "1" and int(run["seed"]) == model["seed"]
            if is_its_row and float(run["valid_bleu"]) != model["selected"]["valid_bleu"]:
                raise UserError(
                    f"{model['name']} of seed {model['seed']} is not the point that its grid chose. "
                    "Delete its folder in models/, and run again"
                )


def _described_model(folder: Path) -> dict[str, Any]:
    description, curves = read_description(folder), folder / CURVES
    rows = read_tsv(curves) if curves.exists() else [{}]
    return {
        "name": folder.name,
        "architecture": description.architecture,
        **description.training,
        "weights_sha256": file_checksum(weights_file(folder)),
        "curves": {column: [float(row[column]) for row in rows] for column in rows[0]},
    }
