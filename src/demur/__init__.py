"""demur tells you which of a classifier's predictions to trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur import faults, metrics
    from demur._estimators.assessment import Assessment, DriftWarning
    from demur._estimators.certificate import Certificate, rows_needed
    from demur._estimators.classifier import MultiViewClassifier
    from demur._estimators.evidence import Opinion, fuse
    from demur._estimators.evidence_filter import EvidenceFilter
    from demur._estimators.gate import Gate
    from demur._estimators.reference import ModelReference
    from demur._files.model_file import load, save
    from demur._report.page import report

__version__ = "0.1.0"
__all__ = [
    "Assessment",
    "Certificate",
    "DriftWarning",
    "EvidenceFilter",
    "Gate",
    "ModelReference",
    "MultiViewClassifier",
    "Opinion",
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
    "Assessment": "_estimators.assessment",
    "Certificate": "_estimators.certificate",
    "DriftWarning": "_estimators.assessment",
    "EvidenceFilter": "_estimators.evidence_filter",
    "Gate": "_estimators.gate",
    "ModelReference": "_estimators.reference",
    "MultiViewClassifier": "_estimators.classifier",
    "Opinion": "_estimators.evidence",
    "fuse": "_estimators.evidence",
    "load": "_files.model_file",
    "report": "_report.page",
    "rows_needed": "_estimators.certificate",
    "save": "_files.model_file",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"demur.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"demur.{name}")
    raise AttributeError(f"module 'demur' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
