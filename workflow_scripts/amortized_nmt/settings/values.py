"""Kinds of setting, each accepting the forms that people type in YAML."""

import io
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

MAX_BEAM = 1000
MAX_LENGTH_BEAM = 64
MAX_PASSES = 256

Item = TypeVar("Item")


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _text(value: Any) -> Any:
    # YAML reads Norwegian's code as false, and a name like 2016 as a number.
    if value is False:
        return "no"
    return str(value) if type(value) is int else value


def _in_minutes(value: Any) -> Any:
    """12:00 is twelve hours, as are SLURM's 12:00:00 and 0-12. Seconds are dropped."""
    if not isinstance(value, str) or not re.search("[0-9][-:]|[a-z]", value):
        return value
    found = re.fullmatch("(?:([0-9]+)-)?([0-9]+)(?::([0-5][0-9])(?::[0-5][0-9])?)?", value)
    if not found:
        raise ValueError("should be minutes, hours:minutes, or a time such as 12:00:00 or 1-12:00:00")
    days, hours, minutes = (int(each or 0) for each in found.groups())
    return 1440 * days + 60 * hours + minutes


def _off_is_none(value: Any) -> Any:
    return None if value is False or value in ("none", "no", "off", "~") else value


def typed_path(text: str) -> Path:
    """With any ~ expanded. `Path.expanduser` would raise on ~data/x, which is then just a missing file."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def without_variant(language: str) -> str:
    """The `pt` of pt-BR, and the `zho` of zho_Hans."""
    return re.split("[-_]", language)[0].lower()


def _usable_in_a_path(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", value):
        raise ValueError("should be up to 64 letters, digits, _ and -, starting with a letter or digit")
    return value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _no_repeats(values: list[Item]) -> list[Item]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"lists {value} twice")
    return values


def known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise ValueError("should be the name of a text encoding, such as utf-8, utf-16 or cp1252") from None
    return name


Count = Annotated[int, BeforeValidator(_not_a_boolean), Field(ge=1)]
Whole = Annotated[int, BeforeValidator(_not_a_boolean), Field(ge=0)]
Minutes = Annotated[Count, BeforeValidator(_in_minutes)]
BeamWidth = Annotated[Count, Field(le=MAX_BEAM)]
Passes = Annotated[Count, Field(le=MAX_PASSES)]
Number = Annotated[float, BeforeValidator(_not_a_boolean), Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(lt=1)]
Probability = Annotated[Number, Field(le=1)]
Name = Annotated[str, BeforeValidator(_text), AfterValidator(_usable_in_a_path)]
Word = Annotated[str, BeforeValidator(_text), Field(pattern=r"^\S+$")]
FileName = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Encoding = Annotated[str, AfterValidator(known_encoding)]
Distinct = Annotated[list[Item], Field(min_length=1), AfterValidator(_no_repeats)]
OneOrMore = Annotated[Distinct[Item], BeforeValidator(as_list)]
OrOff = Annotated[Item | None, BeforeValidator(_off_is_none)]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
