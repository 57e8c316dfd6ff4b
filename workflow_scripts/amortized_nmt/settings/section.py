"""The base of every block of settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from amortized_nmt.settings.values import as_list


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
    if changes is None and any(isinstance(each, Mapping) for each in as_list(base)):  # a grid lists sections
        return base
    if not isinstance(base, Mapping) or not isinstance(changes, Mapping):
        return changes
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}
