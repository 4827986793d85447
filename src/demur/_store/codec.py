"""Stored things as JSON plus arrays. Only what the schema lists can come out of a file."""

import inspect
import math
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats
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
    kind = _KINDS.get(f"{type(value).__module__}.{type(value).__name__}")
    if kind is None:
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
    declared = fields_of(part.kind)
    cls = _imported(SCHEMA[part.kind][0])
    required = {name for name, field in declared.items() if not field.optional}
    if unknown := (part.fields.keys() - declared.keys()) | (required - part.fields.keys()):
        raise ValueError(f"its {part.kind} has or lacks the field {min(unknown)!r}")
    values = {declared[name].attribute: value for name, value in part.fields.items()}
    for attribute, hint in _hints(cls).items():
        if attribute in values and not _fits(values[attribute], hint):
            type_name = type(values[attribute]).__name__
            raise ValueError(f"the {attribute} of its {part.kind} is a {type_name}")
    parameters = _parameters(cls)
    arguments = {name: value for name, value in values.items() if name in parameters}
    built = cls(**arguments) if arguments else cls.__new__(cls)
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


@dataclass
class Codec:
    arrays: dict[str, Floats] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        """Return JSON in which every dict has one key, which says what it stands for."""
        match value:
            case np.generic() if value.dtype.kind in "biufU":
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case PurePath():
                return str(value)
            case list():
                return [self.encode(part) for part in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case range() | slice():
                return {type(value).__name__: self.encode([value.start, value.stop, value.step])}
            case dict():
                return {"dict": [[self.encode(key), self.encode(v)] for key, v in value.items()]}
            case np.ndarray() if value.dtype.kind in "biuf":
                self.arrays[name := str(len(self.arrays))] = value
                return {"array": [name, "F" if value.flags.fnc else "C"]}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"labels": [self.encode(value.tolist()), value.dtype.kind]}
            case np.random.RandomState():
                return {"random": self.encode(value.get_state())}
        if sparse.issparse(value):
            csr = value.tocsr()
            return {"csr": self.encode([csr.data, csr.indices, csr.indptr, csr.shape])}
        if part := part_of(value):
            return {part.kind: {name: self.encode(held) for name, held in part.fields.items()}}
        if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
            return self.encode(np.asarray(value))  # such as a data frame's columns
        raise TypeError(type(value).__name__)

    def decode(self, node: Any) -> Any:
        """Return plain values and Parts, which are yet to be upgraded, checked and built."""
        if isinstance(node, list):
            return [self.decode(part) for part in node]
        if not isinstance(node, dict):
            return node
        ((kind, body),) = node.items()
        if kind[:1].isupper():
            return Part(kind, {name: self.decode(held) for name, held in body.items()})
        return self._plain(kind, self.decode(body))

    def _plain(self, kind: str, body: Any) -> Any:
        match kind:
            case "float":
                return float(body)
            case "tuple":
                return tuple(body)
            case "range":
                return range(*body)
            case "slice":
                return slice(*body)
            case "dict":
                return dict(body)
            case "array":
                return np.asarray(self.arrays[body[0]], order=body[1])
            case "labels":
                return np.array(body[0], dtype=object if body[1] == "O" else str)
            case "random":
                generator = np.random.RandomState()
                generator.set_state(body)
                return generator
            case "csr":
                matrix = sparse.csr_array(tuple(body[:3]), shape=body[3])
                matrix.check_format()
                return matrix
        raise KeyError(kind)
