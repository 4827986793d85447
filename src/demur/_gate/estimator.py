"""The base of both estimators. The rest of demur reaches them through these functions alone."""

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from demur._core.frames import column_or_named
from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.certifying import certified
from demur._gate.predictor import Predictor
from demur._gate.segments import column_with_gaps
from demur._gate.spec import GateSpec
from demur._inputs.batch import Batch, Cells
from demur._tables.source import Source


class GatedEstimator(BaseEstimator):  # type: ignore[misc]
    _predictor: Predictor

    def _read(self, X: Any) -> tuple[Predictor, Cells]:
        """Return what decides X, and X as checked cells."""
        predictor = predictor_of(self)
        return predictor, predictor.scorer.schema.extract(X)

    def _read_to_certify(self, X: Any, y: Any) -> tuple[Predictor, Cells]:
        return self._read(X)

    def _keep_certified(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def _refit_refusal(self) -> str:
        """Return why it cannot be fitted again on a stream's labelled rows, if so."""
        return ""

    @property
    def certificate_(self) -> Certificate:
        if not is_fitted(self) or self._predictor.certificate is None:
            raise AttributeError("There is no certificate_ before certify.")
        return self._predictor.certificate


def is_fitted(model: object) -> bool:
    return isinstance(model, GatedEstimator) and hasattr(model, "_predictor")


def predictor_of(model: GatedEstimator) -> Predictor:
    if not is_fitted(model):
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    return model._predictor


def read_for(model: GatedEstimator, X: Any) -> tuple[Predictor, Cells]:
    return model._read(X)


def assess_quietly(model: GatedEstimator, X: Any, segment: Any = None) -> Assessment:
    predictor, cells = read_for(model, X)
    return predictor.assess(cells, predictor.segment_numbers(segment, X, cells))


def certify_to(
    model: GatedEstimator,
    X: Any,
    y: Any,
    groups: Any,
    spec: GateSpec,
    seed: int = 0,
    segment: Any = None,
    segment_name: str | None = None,
    time: Any = None,
) -> None:
    """`seed` is for the choice of one row per group."""
    predictor, cells = model._read_to_certify(X, y)
    spec, truth = (
        spec.checked(predictor.scorer.classes),
        predictor.truth(cells, y, may_be_missing=True),
    )
    batch = Batch.of(cells, {"groups": groups, "time": column_or_named(time, X, "time")})
    name = None
    if segment is not None:
        batch.roles["segment"], name = column_with_gaps(segment, X, cells.index, len(cells))
    model._keep_certified(certified(predictor, batch, truth, spec, seed, segment_name or name))


def remember_source(model: GatedEstimator, source: Source | None) -> None:
    model._predictor = replace(predictor_of(model), source=source)


def refit_refusal(model: GatedEstimator) -> str:
    return model._refit_refusal()
