"""Fitted objects as JSON plus arrays. Only the classes listed here can come out of a file.

The names of these classes, and of their fields or attributes, are the file format. To change one,
raise FORMAT_VERSION and migrate the old content; tests/fixtures holds files that must still open.
"""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats

_STORABLE = {
    "_gate.certificate": "Certificate Target",
    "_views.classifier": "MultiViewClassifier",
    "_views.cleaning": "Cleaner",
    "_evidence.evidence_filter": "EvidenceFilter",
    "_gate.gate": "Gate",
    "_views.heads.kinds": "SharpenedHeads",
    "_views.layout": "Layout",
    "_gate.certification": "PatternGate",
    "_reference.estimator": "ModelReference ReferenceState",
    "_views.screens.kinds": "AutoScreen NoScreen Reading UncertaintyScreen",
    "_views.model": "ViewModel",
    "_tables.source": "Source",
    "_views.screens.agreement": "Pair Partners UsualDiscord",
    "_views.probability_scaling": "Calibration",
    "_evidence.conformal": "ViewCalibration",
    "_views.screens.discount": "Discount",
    "_gate.drift": "DriftMonitor",
    "_views.heads.evidential_layers": "EvidentialHeads EvidentialLayers",
    "_views.screens.features": "FeatureScreen",
    "_views.heads.kernel": "KernelBasis KernelHead",
    "_views.screens.plausibility": "NormalRange ViewGeometry",
    "_views.heads.scaling": "Scaling",
    "_views.subspace": "Subspace",
    "torch._head": "EvidentialHead",
    "torch._images.model": "ImageModel",
    "torch._images.recipe": "Backbone Member Recipe",
}
_MODULES = {name: f"demur.{home}" for home, names in _STORABLE.items() for name in names.split()}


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
        kind = type(value)
        if _MODULES.get(kind.__name__) == kind.__module__:
            names = [own.name for own in fields(value)] if is_dataclass(value) else vars(value)
            return {kind.__name__: {name: self.encode(getattr(value, name)) for name in names}}
        if hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
            return self.encode(np.asarray(value))  # such as a data frame's columns
        raise TypeError(kind.__name__)

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(part) for part in node]
        if not isinstance(node, dict):
            return node
        ((kind, body),) = node.items()
        if kind in _MODULES:
            cls = getattr(import_module(_MODULES[kind]), kind)
            state = {name: self.decode(part) for name, part in body.items()}
            if isinstance(cls, type) and is_dataclass(cls):
                return cls(**state)
            estimator = cls()
            estimator.__dict__.update(state)
            return estimator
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
