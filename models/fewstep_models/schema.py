"""Builds typed values from JSON, so that checkpoints load with no more than torch and safetensors."""

import dataclasses
import reprlib
import sys
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from fewstep_models.errors import CheckpointError


def parse(kind: Any, value: Any, where: str) -> Any:
    """`value` as an instance of the annotation `kind`. `where` names it in errors."""
    origin, args = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin in (UnionType, Union):  # only `X | None`
        return None if value is None and NoneType in args else parse(args[0], value, where)
    if origin is tuple and isinstance(value, list | tuple):  # only `tuple[X, ...]`
        return tuple(parse(args[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: parse(args[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _parse_fields(kind, value, where)
    if kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
        return float(value)
    if (origin is Literal and value in args) or (kind is not float and type(value) is kind):
        return value
    expected = f"one of {', '.join(map(str, args))}" if origin is Literal else f"of type {kind.__name__}"
    raise CheckpointError(f"{where} must be {expected}, not {reprlib.repr(value)}")


def _parse_fields(kind: Any, values: dict[str, Any], where: str) -> Any:
    hints = get_type_hints(kind)
    if unknown := values.keys() - hints.keys():
        raise CheckpointError(f"{where} has no field {min(unknown)!r}; its fields are {', '.join(hints)}")
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise CheckpointError(f"{where}.{field.name} is missing")
    return kind(**{name: parse(hints[name], value, f"{where}.{name}") for name, value in values.items()})
