"""Shortcuts through omegaconf 2.0, which holds fairseq's settings. They change no value."""

import copy
from functools import wraps
from typing import Any

import omegaconf
from omegaconf.basecontainer import BaseContainer

_resolve_in_full = BaseContainer._resolve_with_default


def install() -> None:
    for kind in (omegaconf.DictConfig, omegaconf.ListConfig, *omegaconf.ValueNode.__subclasses__()):
        kind.__deepcopy__ = wraps(kind.__deepcopy__)(lambda node, _: _copied(node, vars(node)["_parent"]))
    BaseContainer._resolve_with_default = wraps(_resolve_in_full)(_resolve)


def _copied(node: Any, parent: Any) -> Any:
    """omegaconf would copy the whole tree above each value too: seconds for each configuration."""
    twin, fields = object.__new__(type(node)), vars(node)
    metadata = copy.copy(fields["_metadata"])
    metadata.flags, metadata.resolver_cache = map(copy.deepcopy, (metadata.flags, metadata.resolver_cache))
    own = vars(twin)
    own.update(fields, _parent=parent, _metadata=metadata)
    if "_val" in fields:
        own["_val"] = copy.deepcopy(fields["_val"])  # fairseq keeps whole namespaces in one
    elif isinstance(content := fields["_content"], dict):
        own["_content"] = {key: _copied(child, twin) for key, child in content.items()}
    elif isinstance(content, list):
        own["_content"] = [_copied(child, twin) for child in content]
    return twin


def _resolve(self: Any, key: Any, value: Any, *default: Any, **named: Any) -> Any:
    """An update reads fifty settings. A number or a section needs no search for an interpolation."""
    if isinstance(value, omegaconf.ValueNode) and isinstance(number := vars(value)["_val"], int | float):
        return number
    if isinstance(value, omegaconf.DictConfig) and isinstance(vars(value)["_content"], dict):
        return value
    return _resolve_in_full(self, key, value, *default, **named)
