"""A study's settings, as they travel to its report and to its jobs."""

import base64
import zlib
from pathlib import Path
from typing import Any

from amortized_nmt.settings.grids import point_count
from amortized_nmt.settings.schema import STUDENT_BLOCKS, Study
from amortized_nmt.settings.values import typed_path


def described(study: Study) -> dict[str, Any]:
    """Fit to publish: with no path, and nothing of the site."""
    settings = study.model_dump(exclude={"resources", "slurm"})
    settings["corpus"] = study.corpus.described()
    settings["external"] = {name: _file_names(files) for name, files in study.external.items()}
    settings["evaluation"] |= checkpoint_names(study)
    for block in ("reverse", "polish"):
        if not getattr(study, block):
            del settings[block]
    if study.teachers:
        settings["teachers"], settings["subwords"] = _file_names(settings["teachers"]), None
    if folder := study.given_models.get("lm"):
        settings["language_model"] |= {"folder": folder.name, "model": None, "training": None}
    for block in STUDENT_BLOCKS:
        if block in study.blocks:
            points, folded = settings[block], _folded(settings[block])
            settings[block] = folded if point_count(folded) == len(points) else points
        else:
            del settings[block]
    if not study.nat_models:
        settings["nat"] = None
    return settings


def checkpoint_names(study: Study) -> dict[str, str]:
    """Of the learned metrics that are on. A hub's name stays whole."""
    paths = {metric: typed_path(name) for metric, name in study.evaluation.learned_metrics.items()}
    return {
        metric: path.name if path.is_absolute() or path.exists() else str(path)
        for metric, path in paths.items()
    }


def _file_names(paths: dict[str, str]) -> dict[str, str]:
    return {key: Path(path).name for key, path in paths.items()}


def _folded(points: list[Any]) -> Any:
    """A grid's points as one block, with a list wherever they differ. It may have more combinations."""
    if all(isinstance(point, dict) for point in points):
        return {key: _folded([point[key] for point in points]) for key in points[0]}
    distinct = [point for place, point in enumerate(points) if point not in points[:place]]
    return distinct[0] if len(distinct) == 1 else distinct


def packed(study: Study) -> str:
    """For a job's argument, which a large grid's JSON would be too long for."""
    return base64.b64encode(zlib.compress(study.model_dump_json().encode())).decode()


def unpacked(text: str) -> Study:
    return Study.model_validate_json(zlib.decompress(base64.b64decode(text)))
