"""Between demur's objects and the parts that the schema describes."""

import inspect
from dataclasses import dataclass, is_dataclass
from functools import cache
from importlib import import_module
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from demur._store.schema import ONCE_BUILT, SCHEMA

_KINDS = {f"demur.{home}": kind for kind, (home, _) in SCHEMA.items()}


@dataclass(frozen=True)
class Part:
    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Field:
    attribute: str
    optional: bool


@cache
def fields_of(kind: str) -> dict[str, Field]:
    words = [(word.rstrip("?").split("="), word.endswith("?")) for word in SCHEMA[kind][1].split()]
    return {names[0]: Field(names[-1], optional) for names, optional in words}


@cache
def _imported(home: str) -> Any:
    module, _, name = home.rpartition(".")
    return getattr(import_module(f"demur.{module}"), name)


def part_of(value: object) -> Part | None:
    if (kind := _KINDS.get(f"{type(value).__module__}.{type(value).__name__}")) is None:
        return None
    fields = {
        name: getattr(value, field.attribute)
        for name, field in fields_of(kind).items()
        if not field.optional or hasattr(value, field.attribute)
    }
    return Part(kind, fields)


def rebuilt(value: Any, change: Any) -> Any:
    """Return the value with `change` applied to each Part in it, innermost first."""
    if isinstance(value, Part):
        return change(Part(value.kind, {k: rebuilt(v, change) for k, v in value.fields.items()}))
    if isinstance(value, dict):
        return {key: rebuilt(held, change) for key, held in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(rebuilt(held, change) for held in value)
    return value


def build(part: Part) -> Any:
    """Check a part against the schema, and return its object."""
    if part.kind not in SCHEMA:
        raise ValueError(f"there is no part called {part.kind}")
    declared, cls = fields_of(part.kind), _imported(SCHEMA[part.kind][0])
    required = {name for name, field in declared.items() if not field.optional}
    if strays := (part.fields.keys() - declared.keys()) | (required - part.fields.keys()):
        raise ValueError(f"its {part.kind} has or lacks the field {min(strays)!r}")
    values = {declared[name].attribute: value for name, value in part.fields.items()}
    for attribute, hint in _hints(cls).items():
        if attribute in values and not _fits(values[attribute], hint):
            found = type(values[attribute]).__name__
            raise ValueError(f"the {attribute} of its {part.kind} is a {found}")
    parameters = _parameters(cls)
    built = cls(**{name: value for name, value in values.items() if name in parameters})
    vars(built).update({name: value for name, value in values.items() if name not in parameters})
    return _imported(ONCE_BUILT[part.kind])(built) if part.kind in ONCE_BUILT else built


@cache
def _parameters(cls: type) -> set[str]:
    return set(inspect.signature(cls).parameters)


@cache
def _hints(cls: type) -> dict[str, Any]:
    return get_type_hints(cls) if is_dataclass(cls) else {}


def _fits(value: Any, hint: Any) -> bool:
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        return any(_fits(value, option) for option in get_args(hint))
    if kind is list:
        return isinstance(value, list) and all(_fits(item, get_args(hint)[0]) for item in value)
    if kind is float:
        return isinstance(value, int | float)
    if kind in (type(None), bool, int, str, dict, tuple, np.ndarray) or is_dataclass(kind):
        return isinstance(value, kind)
    # What is left is Any, or a protocol, which one of the stored parts implements.
    return kind is Any or not isinstance(kind, type) or part_of(value) is not None
