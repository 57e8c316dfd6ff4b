"""A student's block of settings in which any value may be a list: every combination is a point."""

import hashlib
import math
from itertools import product
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator

from amortized_nmt.settings.section import Section

MAX_POINTS = 1000

Point = TypeVar("Point", bound=Section)


def _expand(block: Any) -> list[Any]:
    if (count := point_count(block)) > MAX_POINTS:
        raise ValueError(f"its lists make a grid of {count:,} points, past the limit of {MAX_POINTS:,}")
    return _points(block)


def point_count(value: Any, key: str = "it") -> int:
    if value == []:
        raise ValueError(f"{key} is an empty list")
    if isinstance(value, list):
        return sum(point_count(item, key) for item in value)
    return (
        math.prod(point_count(item, name) for name, item in value.items()) if isinstance(value, dict) else 1
    )


def _points(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [point for item in value for point in _points(item)]
    if isinstance(value, dict):
        return [dict(zip(value, items, strict=True)) for items in product(*map(_points, value.values()))]
    return [value]


def point_name(point: Section) -> str:
    """It depends on this point alone, so a grid can grow without rerunning the points that it had."""
    return hashlib.sha256(point.as_param().encode()).hexdigest()[:10]


Grid = Annotated[
    list[Point], AfterValidator(lambda points: list(dict.fromkeys(points))), BeforeValidator(_expand)
]
