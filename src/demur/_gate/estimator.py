"""The base of both estimators, and how the rest of demur gets at what they hold."""

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from demur._gate.assessment import Assessment
from demur._gate.certificate import Certificate
from demur._gate.core import Core
from demur._gate.scorer import Rows


class GatedEstimator(BaseEstimator):  # type: ignore[misc]
    """Like scikit-learn's own hooks, the `__demur_*__` names are no part of the public API."""

    __demur_core__: Core

    def __demur_read__(self, X: Any) -> tuple[Core, Rows]:
        """Return what decides X, and X as checked rows."""
        raise NotImplementedError

    def __demur_certify__(
        self, X: Any, y: Any, groups: Any, options: dict[str, Any], seed: int = 0
    ) -> None:
        core, rows = self.__demur_read__(X)
        self.__demur_core__ = core.certified(rows, y, groups, options, seed)

    @property
    def certificate_(self) -> Certificate:
        if not is_fitted(self) or self.__demur_core__.certificate is None:
            raise AttributeError("There is no certificate_ before certify.")
        return self.__demur_core__.certificate


def is_fitted(model: object) -> bool:
    return isinstance(model, GatedEstimator) and hasattr(model, "__demur_core__")


def core_of(model: GatedEstimator) -> Core:
    if not is_fitted(model):
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    return model.__demur_core__


def read_for(model: GatedEstimator, X: Any) -> tuple[Core, Rows]:
    return model.__demur_read__(X)


def assess_quietly(model: GatedEstimator, X: Any) -> Assessment:
    core, rows = read_for(model, X)
    return core.assess(rows)


def certify_seeded(
    model: GatedEstimator, X: Any, y: Any, groups: Any, options: dict[str, Any], seed: int
) -> None:
    """Certify, with `seed` for the choice of one row per group."""
    model.__demur_certify__(X, y, groups, options, seed)


def remember_source(model: GatedEstimator, source: object) -> None:
    model.__demur_core__ = replace(core_of(model), source=source)
