"""`summary.json`: what the report says about a study besides its scores, so that it needs no model."""

import json
from importlib.metadata import version
from itertools import product
from pathlib import Path

from amortized_nmt import __version__
from amortized_nmt.corpus.text import count_lines
from amortized_nmt.stored.atomic import read_json, write_json
from amortized_nmt.stored.costs import costs_by_stage
from amortized_nmt.stored.model_folder import CURVES, read_description
from amortized_nmt.stored.resume import file_checksum
from amortized_nmt.stored.tables import read_tsv
from amortized_nmt.stored.tuned import read_tuned

FORMAT_VERSION = 1


def write_summary(
    study: str,
    languages: list[str],
    synthetic: bool,
    systems: list[str],
    seeds: list[int],
    splits: list[str],
    samples: int,
    references: list[Path],
    cleaning: Path,
    tuned: Path,
    models: list[Path],
    grids: list[Path],
    timings: list[Path],
    summary: Path,
    refinement: str,
    overlaps: list[Path],
    attempts: Path,
    scores: list[Path],
) -> None:
    """`timings` comes in the order of the product of systems and seeds. `refinement` is JSON."""
    descriptions = [(folder, read_description(folder)) for folder in models]
    content = {
        "format_version": FORMAT_VERSION,
        "study": study,
        "source": languages[0],
        "target": languages[1],
        "synthetic": synthetic,
        "systems": systems,
        "seeds": seeds,
        "sentences": dict(zip(splits, map(count_lines, references), strict=True)),
        "bootstrap_samples": samples,
        "cleaning": read_json(cleaning),
        "overlaps": {path.stem: read_json(path)["pairs"] for path in overlaps},
        "costs": [each for each in costs_by_stage(attempts) if each["stage"] != "report"],  # under way
        "checksums": {path.name: file_checksum(path) for path in scores},
        "tuned": read_tuned(tuned).model_dump(exclude={"format_version"}),
        "models": [
            {
                "name": folder.name,
                "architecture": each.architecture,
                **each.training,
                "curves": _curves(folder),
            }
            for folder, each in descriptions
        ],
        "grids": {grid.stem: read_tsv(grid) for grid in grids},
        "refinement": json.loads(refinement),
        "timings": [
            {"system": system, "seed": seed, **read_json(path)}
            for (system, seed), path in zip(product(systems, seeds), timings, strict=True)
        ],
        "versions": {
            "amortized-nmt": __version__,
            **{
                name: version(name)
                for name in ("fairseq", "torch", "sacrebleu", "sentencepiece", "snakemake")
            },
        },
    }
    write_json(summary, content)


def _curves(model: Path) -> dict[str, list[float]]:
    rows = read_tsv(model / CURVES)
    return {column: [float(row[column]) for row in rows] for column in rows[0]}
