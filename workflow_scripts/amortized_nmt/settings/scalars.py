"""What a typed value means, where YAML's own rules would change it or lose a difference."""

import re
from typing import Any

import yaml

CLEARED = object()
"""A typed `null`. It clears a section of an earlier file, which a heading with nothing under it does not."""

_WORDS = {"null": CLEARED, "true": True, "false": False}


class SettingsLoader(yaml.SafeLoader):
    """YAML 1.1 would read the account 012345 as octal, 12:00:00 as 43,200, and 2024-01-15 as a date."""


def _whole_number_or_text(_: SettingsLoader, node: yaml.Node) -> int | str:
    return int(node.value) if re.fullmatch("[-+]?(0|[1-9][0-9]*)", node.value) else node.value


SettingsLoader.add_constructor("tag:yaml.org,2002:int", _whole_number_or_text)
SettingsLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
SettingsLoader.add_constructor("tag:yaml.org,2002:null", lambda _, node: CLEARED if node.value else None)


def as_in_a_file(value: Any, key: str = "") -> Any:
    """Of `--config`, whose values Snakemake leaves as text. The schema converts numbers, but for columns."""
    if isinstance(value, dict):
        return {name: own if name == "replace" else as_in_a_file(own, name) for name, own in value.items()}
    if isinstance(value, list):
        return [as_in_a_file(each, key) for each in value]
    if not isinstance(value, str):
        return CLEARED if value is None else value
    return int(value) if key == "columns" and value.isdecimal() else _WORDS.get(value.lower(), value)


def with_nulls(value: Any) -> Any:
    """Once all is merged, what was cleared is None."""
    if isinstance(value, dict):
        return {with_nulls(name): with_nulls(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(with_nulls, value))
    return None if value is CLEARED else value
