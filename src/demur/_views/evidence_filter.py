"""The evidence filter of Liu, Chen and Yue (CVPR 2025), with corrected controls."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.stats import false_discovery_control
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from demur._core.arrays import Floats, Mask
from demur._core.options import check_choice, check_fraction
from demur._views.opinions import Evidence, check_evidence, uncertainty_of
from demur._views.screens.conformal import ViewCalibration, rows_to_flag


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
        warnings.warn(
            f"Too few rows to flag anything at alpha={alpha:g}: it takes "
            f"{rows_to_flag(alpha, confidence_level)} calibration rows, and {', '.join(short)}."
            + advice,
            stacklevel=3,
        )


class EvidenceFilter(BaseEstimator):  # type: ignore[misc]
    """Flag views whose uncertainty is unusually high, and scale their evidence by `alpha`.

    Fit it on evidence for clean rows that the heads never saw. The guarantees assume that those
    rows and new clean rows are independent draws from one distribution.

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
        Under "rate", a view is flagged when its uncertainty is above its threshold.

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

    def fit(self, evidence: Evidence, y: None = None) -> Self:
        check_fraction("alpha", self.alpha)
        check_choice("control", self.control, ("rate", "fdr"))
        if self.confidence_level is not None:
            check_fraction("confidence_level", self.confidence_level)
            if self.control == "fdr":
                raise ValueError('confidence_level cannot be combined with control="fdr".')
        stacked, present = check_evidence(evidence)
        self._names = list(evidence) if isinstance(evidence, Mapping) else None
        self._n_classes = stacked.shape[2]
        self._calibration = ViewCalibration.fit(
            np.where(present, uncertainty_of(stacked), np.nan), self.alpha, self.confidence_level
        )
        self.thresholds_ = self._calibration.thresholds
        names = self._names or range(present.shape[1])
        warn_if_too_few(self._calibration, names, self.alpha, self.confidence_level)
        return self

    def pvalues(self, evidence: Evidence) -> Floats:
        """Return (rows, views) conformal p-values, NaN for a missing view."""
        uncertainty = self._read(evidence)[1]
        return self._calibration.pvalues(uncertainty)

    def flag(self, evidence: Evidence) -> Mask:
        """Return which (rows, views) are flagged. A missing view is."""
        return self._flagged(self._read(evidence)[1])

    def transform(self, evidence: Evidence) -> Any:
        """Return the evidence, laid out as it came, with flagged views scaled by `alpha`."""
        stacked, uncertainty = self._read(evidence)
        factors = np.where(self._flagged(uncertainty), self.alpha, 1)
        factors[np.isnan(uncertainty)] = np.nan
        views = (stacked * factors[..., None]).transpose(1, 0, 2)
        if isinstance(evidence, Mapping):
            return dict(zip(self._names or evidence, views, strict=True))
        return views if hasattr(evidence, "ndim") else list(views)

    def _read(self, evidence: Evidence) -> tuple[Floats, Floats]:
        check_is_fitted(self)
        if isinstance(evidence, Mapping) and self._names is not None:
            if set(evidence) != set(self._names):
                raise ValueError(f"The views are {list(evidence)}, but were {self._names} at fit.")
            evidence = {name: evidence[name] for name in self._names}
        stacked, present = check_evidence(evidence)
        if stacked.shape[1:] != (len(self.thresholds_), self._n_classes):
            raise ValueError(
                f"The evidence has {stacked.shape[1]} views and {stacked.shape[2]} classes, but "
                f"had {len(self.thresholds_)} views and {self._n_classes} classes at fit."
            )
        return stacked, np.where(present, uncertainty_of(stacked), np.nan)

    def _flagged(self, uncertainty: Floats) -> Mask:
        if self.control == "rate":
            return self._calibration.flagged(uncertainty)
        flagged = np.isnan(uncertainty)
        for view, pvalues in enumerate(self._calibration.pvalues(uncertainty).T):
            present = ~flagged[:, view]
            if present.any():
                flagged[present, view] = false_discovery_control(pvalues[present]) <= self.alpha
        return np.asarray(flagged)
