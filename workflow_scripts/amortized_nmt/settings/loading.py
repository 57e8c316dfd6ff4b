"""Read settings from YAML, and turn every mistake into a message with its file, line and key."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from amortized_nmt.errors import UserError
from amortized_nmt.settings.scalars import CLEARED, SettingsLoader, as_in_a_file, with_nulls
from amortized_nmt.settings.schema import STUDENT_BLOCKS, Study
from amortized_nmt.settings.section import merged
from amortized_nmt.settings.teachers import with_teachers_architecture

Key = tuple[str, ...]
MAX_KEYS = 100_000  # aliases can make a small file expand without bound


def load_study(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Study:
    """Later files override earlier ones key by key, and `overrides` (from --config) override all."""
    values: dict[str, Any] = {}
    places: dict[Key, str] = {}
    for file, content, lines in chain.from_iterable(map(with_bases, files)):
        values = merged(values, content)
        places = _overridden(places, {key: f"{file}, line {line}" for key, line in lines.items()})
    if overrides:
        values = merged(values, as_in_a_file(dict(overrides)))
        places = _overridden(places, dict.fromkeys(_leaf_keys(overrides), "--config"))
    # A cleared block is absent. Left as a bare heading, it would ask for `nat` or a language model.
    values = with_nulls(
        {key: value for key, value in values.items() if value is not CLEARED or (key,) not in valid_keys()}
    )
    return validate_study(values, places, ", ".join(map(str, files)))


def _overridden(earlier: Mapping[Key, str], later: Mapping[Key, str]) -> dict[Key, str]:
    """A list is replaced whole, so its earlier items are no longer the place of a mistake."""
    return {
        key: place
        for key, place in earlier.items()
        if not any(key[end].isdecimal() and key[:end] in later for end in range(len(key)))
    } | dict(later)


def with_bases(file: Path, seen: tuple[Path, ...] = ()) -> list[tuple[Path, dict[str, Any], dict[Key, int]]]:
    """The file with its content and lines, after any that it `extends`."""
    content, lines = read_yaml(file)
    if (base := with_nulls(content.pop("extends", None))) is None:
        return [(file, content, lines)]
    place, seen = f"{file}, line {lines.get(('extends',), 1)}: extends", (*seen, file.resolve())
    if not isinstance(base, str) or not (file.parent / base).is_file():
        raise UserError(f"{place}: should be the path of a settings file, from this file's folder")
    if (file.parent / base).resolve() in seen:
        raise UserError(f"{place}: {base} leads back to this file")
    return [*with_bases(file.parent / base, seen), (file, content, lines)]


def validate_study(values: Mapping[str, Any], places: Mapping[Key, str], origin: str) -> Study:
    try:
        return Study.model_validate(
            with_teachers_architecture(dict(values), places.get(("teachers",), origin))
        )
    except ValidationError as error:
        problems = {_key_of(problem): problem for problem in error.errors()}
    messages = []
    for key, problem in problems.items():
        if _inherited_from(key) in problems:
            continue  # it is reported there
        around = (places[key[:end]] for end in range(len(key), 0, -1) if key[:end] in places)
        within = (place for inner, place in places.items() if key and inner[: len(key)] == key)
        # --config has places for its innermost keys alone.
        place = places.get(key) or next(chain(within, around), origin)
        messages.append(": ".join(filter(None, [place, ".".join(key), _explain(key, problem)])))
    raise UserError("\n".join(messages))


def _inherited_from(key: Key) -> Key | None:
    if key[:2] == ("nat", "variants") and len(key) > 2:
        return ("nat", "mrt", *key[3:])
    heirs = {("reverse",), ("kd",), ("nat",), ("language_model",)}
    return key[1:] if key[:1] in heirs and key[1:2] in {("model",), ("training",)} else None


def read_yaml(file: Path) -> tuple[dict[str, Any], dict[Key, int]]:
    """The file's content, and the line of each key."""
    try:
        text = file.read_bytes()
        lines: dict[Key, int] = {}
        _record_lines(yaml.compose(text, yaml.SafeLoader), (), lines, file)
        content = yaml.load(text, SettingsLoader)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"{file}, line {line}: not valid YAML: {error.problem}"
        if (place := text.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            pasted_line = len(text[: place + 1].splitlines())
            message += f". Line {pasted_line} has a no-break space, which is no space to YAML"
        raise UserError(message) from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        raise UserError(f"{file}, line {line}, is not UTF-8 text. Save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file}: not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} should hold settings, as `key: value` lines")
    return content, lines


def _record_lines(node: yaml.Node | None, parent: Key, lines: dict[Key, int], file: Path) -> None:
    if len(lines) > MAX_KEYS:
        raise UserError(f"{file} is past the limit of {MAX_KEYS:,} values")
    children: list[tuple[str, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(name.value), name, value) for name, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(str(index), item, item) for index, item in enumerate(node.value)]
    for name, start, value in children:
        key, line = (*parent, name), start.start_mark.line + 1
        if key in lines:
            raise UserError(f"{file}, line {line}: {'.'.join(key)} is already set on line {lines[key]}")
        lines[key] = line
        _record_lines(value, key, lines, file)


def _leaf_keys(values: Mapping[str, Any]) -> Iterator[Key]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from ((name, *key) for key in _leaf_keys(value))
        else:
            yield (name,)


def _key_of(problem: ErrorDetails) -> Key:
    parts = list(problem["loc"])
    if len(parts) > 1 and parts[0] in STUDENT_BLOCKS:
        del parts[1]  # the number of a grid's point
    # Leaves out pydantic's own labels, for the branch of a union and the key of a dictionary.
    return tuple(str(part) for part in parts if not str(part).startswith(("<", "[")))


def valid_keys(kind: Any = Study) -> Iterator[Key]:
    """Every key of the schema, sections included."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (name,)
            yield from ((name, *key) for key in valid_keys(field.annotation))
    elif get_origin(kind) is not dict:  # whose keys are the user's own names
        for argument in get_args(kind):
            yield from valid_keys(argument)


def _explain(key: Key, problem: ErrorDetails) -> str:
    if problem["type"] == "extra_forbidden":
        return f"no such setting; the nearest is {'.'.join(_nearest(key))}"
    if problem["type"] == "missing":
        return "is required"
    if problem["type"] == "model_type":
        return "should be a section, with `key: value` lines under it"
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    message = message.replace(" after validation", "").replace("a valid list", "a list, in [brackets]")
    value = problem["input"]
    return message if isinstance(value, dict | list) else f"{message} (found {value!r})"


def _nearest(key: Key) -> Key:
    if key[:2] == ("nat", "variants") and len(key) > 3:
        nearest = _nearest(("nat", "mrt", *key[3:]))
        return (*key[:3], *nearest[2:]) if nearest[:2] == ("nat", "mrt") else nearest

    def closeness(valid: Key) -> float:
        spelling = difflib.SequenceMatcher(None, key[-1].lower(), valid[-1]).ratio()
        initials = "".join(word[0] for word in valid[-1].split("_"))
        same_section = valid[:-1] == key[:-1]
        name = max(spelling, 0.9 * (key[-1] == initials), 0.8 * (key[-1] in valid[-1]))
        return name + 0.2 * same_section + 0.01 * (valid[0] == key[0])

    return max(valid_keys(), key=closeness)
