"""The base of both estimators. The rest of demur reaches what they hold through these functions."""

from dataclasses import replace
from typing import Any

from demur._data.rows import Rows
from demur._data.source import Source
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.drift import FEWEST_ROWS
from demur._gate.predictor import Predictor


class GatedEstimator:
    _predictor: Predictor

    @property
    def certificate_(self) -> Certificate:
        if not is_fitted(self) or self._predictor.certificate is None:
            raise AttributeError("There is no certificate_ before certify.")
        return self._predictor.certificate

    def _read(self, X: Any) -> tuple[Predictor, Rows]:
        """Return what decides X, and X as checked rows."""
        predictor = predictor_of(self)
        return predictor, predictor.scorer.layout.read(X)

    def _assess(self, X: Any, segment: Any) -> Assessment:
        predictor, rows = self._read(X)
        rows = predictor.with_segment_numbers(rows.with_roles(X, segment=segment))
        return predictor.assess(rows, watch=len(rows) >= FEWEST_ROWS)

    def _refit_refusal(self) -> str:
        """Return why it cannot be fitted again on a stream's labelled rows, if so."""
        return ""


def not_fitted(message: str) -> Exception:
    """Return scikit-learn's error. It is imported only now, which takes a second."""
    from sklearn.exceptions import NotFittedError

    error: Exception = NotFittedError(message)
    return error


def is_fitted(model: object) -> bool:
    return isinstance(model, GatedEstimator) and hasattr(model, "_predictor")


def predictor_of(model: GatedEstimator) -> Predictor:
    if not is_fitted(model):
        raise not_fitted(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    return model._predictor


def read_for(model: GatedEstimator, X: Any) -> tuple[Predictor, Rows]:
    return model._read(X)


def settle(model: GatedEstimator, X: Any) -> None:
    """Have a model that needs no fit keep what these rows tell of its columns and classes."""
    model._predictor = read_for(model, X)[0]


def remember_source(model: GatedEstimator, source: Source | None) -> None:
    model._predictor = replace(predictor_of(model), source=source)


def forget_training_rows(model: GatedEstimator) -> None:
    model._predictor = replace(predictor_of(model), training=None)


def refit_refusal(model: GatedEstimator) -> str:
    return model._refit_refusal()
