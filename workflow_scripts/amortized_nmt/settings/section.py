"""The base of every block of settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _heading_with_nothing_under_it(cls, value: Any) -> Any:
        return {} if value is None else value

    def as_param(self) -> str:
        """JSON for a rule. Defaults are left out, so a release that adds a setting reruns nothing."""
        return self.model_dump_json(exclude_defaults=True)


def merged(base: Any, changes: Any) -> Any:
    """A section with `changes` made to it, key by key at every depth. An empty heading changes nothing."""
    if not isinstance(base, Mapping) or not isinstance(changes, Mapping | None):
        return changes
    result = dict(base)
    for key, value in (changes or {}).items():
        result[key] = merged(result.get(key), value) if isinstance(value, Mapping) else value
    return result
