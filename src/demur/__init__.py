"""demur tells you which of a classifier's predictions to trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur import faults, metrics
    from demur._core.notes import DemurWarning
    from demur._gate.assessment import Assessment, DriftWarning
    from demur._gate.certificate import Certificate, rows_needed
    from demur._gate.gate import Gate
    from demur._reference.estimator import ModelReference
    from demur._reports.evaluation import evaluate
    from demur._reports.page import report
    from demur._review.review import Review
    from demur._stream.adaptive_gate import AdaptiveGate
    from demur._stream.audit import Audit
    from demur._stream.monitor import Monitor
    from demur._stream.saving import load, save
    from demur._views.classifier import MultiViewClassifier
    from demur._views.evidence_filter import EvidenceFilter
    from demur._views.opinions import Opinion, fuse

__version__ = "0.5.0"
__all__ = [
    "AdaptiveGate",
    "Assessment",
    "Audit",
    "Certificate",
    "DemurWarning",
    "DriftWarning",
    "EvidenceFilter",
    "Gate",
    "ModelReference",
    "Monitor",
    "MultiViewClassifier",
    "Opinion",
    "Review",
    "evaluate",
    "faults",
    "fuse",
    "load",
    "metrics",
    "report",
    "rows_needed",
    "save",
]

# Names load on first use, so that `demur --help` does not wait for scikit-learn.
_HOMES = {
    "AdaptiveGate": "_stream.adaptive_gate",
    "Audit": "_stream.audit",
    "Monitor": "_stream.monitor",
    "evaluate": "_reports.evaluation",
    "Assessment": "_gate.assessment",
    "Certificate": "_gate.certificate",
    "DemurWarning": "_core.notes",
    "DriftWarning": "_gate.assessment",
    "EvidenceFilter": "_views.evidence_filter",
    "Gate": "_gate.gate",
    "ModelReference": "_reference.estimator",
    "MultiViewClassifier": "_views.classifier",
    "Opinion": "_views.opinions",
    "Review": "_review.review",
    "fuse": "_views.opinions",
    "load": "_stream.saving",
    "report": "_reports.page",
    "rows_needed": "_gate.certificate",
    "save": "_stream.saving",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"demur.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"demur.{name}")
    raise AttributeError(f"module 'demur' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
