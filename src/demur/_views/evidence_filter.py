"""The evidence filter of Liu, Chen and Yue (CVPR 2025), with corrected controls."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.stats import false_discovery_control
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from demur._core.arrays import Floats, Mask
from demur._core.checks import as_array
from demur._core.notes import warn
from demur._core.options import check_choice, check_fraction
from demur._views.opinions import Evidence, check_evidence, uncertainty_of
from demur._views.screens.conformal import ViewCalibration, rows_to_flag
from demur._views.screens.discount import falling_weight
from demur._views.screens.features import FeatureScreen

Features = Sequence[Any] | Mapping[str, Any] | None
_FEWEST_FITTING_ROWS = 20
_LARGEST = 1e100


def warn_if_too_few(
    calibration: ViewCalibration,
    names: Sequence[object],
    alpha: float,
    confidence_level: float | None,
    advice: str = "",
) -> None:
    short = [
        f"view {name!r} has {len(scores)}"
        for name, scores, threshold in zip(
            names, calibration.scores, calibration.thresholds, strict=True
        )
        if np.isinf(threshold)
    ]
    if short:
        warn(
            f"Too few rows to flag anything at alpha={alpha:g}: it takes "
            f"{rows_to_flag(alpha, confidence_level)} calibration rows, and {', '.join(short)}."
            + advice,
            stacklevel=3,
        )


def _is_tensor(evidence: object) -> bool:
    return hasattr(evidence, "new_tensor")  # asked without importing torch


def _scaled_tensor(evidence: Any, factors: Floats) -> Any:
    evidence = evidence if evidence.is_floating_point() else evidence.float()
    return evidence * evidence.new_tensor(factors)[..., None]


class EvidenceFilter(BaseEstimator):  # type: ignore[misc]
    """Flag views whose uncertainty is unusually high, and scale their evidence by `alpha`.

    Fit it on evidence for clean rows that the heads never saw. The guarantees assume that those
    rows and new clean rows are independent draws from one distribution.

    Noise often makes a network surer. Give every method `features`, such as each view's last
    hidden layer, to flag views whose features are implausible instead. Their evidence then falls
    with the distance. Half of the rows fit that distance, and half calibrate it.

    Parameters
    ----------
    alpha : float
        The false alarm rate of each view, and the factor on flagged evidence.
    control : {"rate", "fdr"}
        "fdr" bounds each view's false discovery rate in a batch instead (Benjamini-Hochberg).
        A row's result then depends on the other rows.
    confidence_level : float, optional
        Bound the false alarm rate with this probability, not just on average.

    Attributes
    ----------
    thresholds_ : (views,) array
        Under "rate", a view is flagged when its uncertainty or distance is above its threshold.

    Examples
    --------
    >>> clean = [[[10 + row, 0] for row in range(19)]]
    >>> EvidenceFilter().fit(clean).transform([[[20, 0], [1, 2]]])
    [array([[20.  ,  0.  ],
           [ 0.05,  0.1 ]])]
    """

    def __init__(
        self, *, alpha: float = 0.05, control: str = "rate", confidence_level: float | None = None
    ) -> None:
        self.alpha = alpha
        self.control = control
        self.confidence_level = confidence_level

    def fit(self, evidence: Evidence, y: None = None, *, features: Features = None) -> Self:
        check_fraction("alpha", self.alpha)
        check_choice("control", self.control, ("rate", "fdr"))
        if self.confidence_level is not None:
            check_fraction("confidence_level", self.confidence_level)
            if self.control == "fdr":
                raise ValueError('confidence_level cannot be combined with control="fdr".')
        stacked, present = check_evidence(evidence)
        self._names = list(evidence) if isinstance(evidence, Mapping) else None
        self._n_classes = stacked.shape[2]
        self._screen = None
        scores = uncertainty_of(stacked)
        if features is not None:
            views, has_features = self._features(features, present)
            # The distance is fitted on some rows and calibrated on the others.
            rng = np.random.default_rng(0)
            fitting, others = np.array_split(rng.permutation(len(stacked)), 2)
            if len(others) < _FEWEST_FITTING_ROWS:
                raise ValueError(
                    f"With features, fit takes at least {2 * _FEWEST_FITTING_ROWS} rows."
                )
            said = np.nansum(stacked, axis=1).argmax(axis=1)
            self._screen = FeatureScreen.fit(
                [x[fitting] for x in views],
                1.0 * has_features[fitting],
                said[fitting],
                np.arange(len(fitting)),
                rng,
            )
            scores = self._distances(views, has_features).max(axis=2)[others]
            present = has_features[others]
        self._calibration = ViewCalibration.fit(
            np.where(present, scores, np.nan), self.alpha, self.confidence_level
        )
        self.thresholds_ = self._calibration.thresholds
        names = self._names or range(present.shape[1])
        warn_if_too_few(self._calibration, names, self.alpha, self.confidence_level)
        return self

    def pvalues(self, evidence: Evidence, features: Features = None) -> Floats:
        """Return (rows, views) conformal p-values, NaN for a missing view."""
        scores = self._read(evidence, features)[1]
        return self._calibration.pvalues(scores)

    def flag(self, evidence: Evidence, features: Features = None) -> Mask:
        """Return which (rows, views) are flagged. A missing view is."""
        return self._flagged(self._read(evidence, features)[1])

    def transform(self, evidence: Evidence, features: Features = None) -> Any:
        """Return the evidence, laid out as it came, with flagged views scaled down.

        Tensors come back as tensors, on their device and with their gradients.
        """
        stacked, scores, weights = self._read(evidence, features)
        factors = np.where(self._flagged(scores), weights, 1)
        factors[np.isnan(scores)] = np.nan
        if _is_tensor(evidence):
            return _scaled_tensor(evidence, factors.T)
        scaled = (stacked * factors[..., None]).transpose(1, 0, 2)
        if hasattr(evidence, "ndim"):
            return scaled
        given = self._in_order(evidence)
        parts = given.values() if isinstance(given, Mapping) else given
        views = list(scaled)
        for view, part in enumerate(parts):
            if _is_tensor(part):
                views[view] = _scaled_tensor(part, factors[:, view])
        return dict(zip(given, views, strict=True)) if isinstance(given, Mapping) else views

    def _read(
        self, evidence: Evidence, features: Features
    ) -> tuple[Floats, Floats, Floats | float]:
        """Return the evidence, each view's score, and the weight that it keeps if it is flagged."""
        check_is_fitted(self)
        stacked, present = check_evidence(self._in_order(evidence))
        if stacked.shape[1:] != (len(self.thresholds_), self._n_classes):
            raise ValueError(
                f"The evidence has {stacked.shape[1]} views and {stacked.shape[2]} classes, but "
                f"had {len(self.thresholds_)} views and {self._n_classes} classes at fit."
            )
        if (features is None) != (self._screen is None):
            raise ValueError("Give features= both to fit and here, or to neither.")
        if features is None:
            return stacked, np.where(present, uncertainty_of(stacked), np.nan), self.alpha
        views, has_features = self._features(features, present)
        farthest = self._distances(views, has_features).max(axis=2)
        return stacked, np.where(has_features, farthest, np.nan), falling_weight(farthest)

    def _in_order(self, views: Any) -> Any:
        if not isinstance(views, Mapping) or self._names is None:
            return views
        if set(views) != set(self._names):
            raise ValueError(f"The views are {list(views)}, but were {self._names} at fit.")
        return {name: views[name] for name in self._names}

    def _features(self, features: Any, present: Mask) -> tuple[list[Floats], Mask]:
        """Return each view's as (rows, numbers), and which rows have them and have evidence."""
        features = self._in_order(features)
        parts = list(features.values() if isinstance(features, Mapping) else features)
        n_rows, n_views = present.shape
        if len(parts) != n_views or any(x is not None and len(x) != n_rows for x in parts):
            raise ValueError(
                f"features takes an array of {n_rows} rows for each of {n_views} views."
            )
        widths = (
            [len(view.subspace.centre) for view in self._screen.geometries] if self._screen else []
        )
        views = []
        for view, part in enumerate(parts):
            nothing = np.full((n_rows, widths[view] if widths else 1), np.nan)
            views.append(
                nothing if part is None else as_array(part).astype(float).reshape(n_rows, -1)
            )
        if widths and widths != (found := [x.shape[1] for x in views]):
            raise ValueError(f"The views have {found} features, but had {widths} at fit.")
        usable = present & np.column_stack([(np.abs(x) < _LARGEST).all(axis=1) for x in views])
        return [np.where(usable[:, [view]], x, 0) for view, x in enumerate(views)], usable

    def _distances(self, views: list[Floats], usable: Mask) -> Floats:
        assert self._screen is not None
        # Rounded, so that equal features tie whatever batch they were computed in.
        return self._screen.read(views, 1.0 * usable)[1].round(6)

    def _flagged(self, scores: Floats) -> Mask:
        if self.control == "rate":
            return self._calibration.flagged(scores)
        flagged = np.isnan(scores)
        for view, pvalues in enumerate(self._calibration.pvalues(scores).T):
            present = ~flagged[:, view]
            if present.any():
                flagged[present, view] = false_discovery_control(pvalues[present]) <= self.alpha
        return np.asarray(flagged)
