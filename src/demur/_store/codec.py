"""Stored things as JSON plus arrays. Only what the schema lists can come out of a file."""

import math
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats
from demur._store.parts import Part, part_of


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
                return {"array": [name, "F" if np.isfortran(value) else "C"]}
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
