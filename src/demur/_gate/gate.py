"""Accept or refer by any score, with a bound on the error among accepted rows."""

import math
import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from demur._core.arrays import Mask
from demur._core.checks import check_outcomes, check_scores, encode_groups
from demur._gate.certificate import Certificate, Target, independent_rows
from demur._gate.risk_control import certified_threshold, passes


class Gate(BaseEstimator):  # type: ignore[misc]
    """Accept the rows whose score reaches a certified threshold.

    With probability `confidence_level` over the calibration rows, the true error rate among
    accepted rows is at most `max_error`. This assumes that calibration rows and new rows are
    independent draws from one distribution, and that the score was not fitted on them.

    Attributes
    ----------
    threshold_ : float
        Infinite if nothing could be certified; `fit` then warns with what it would take.
    certificate_ : Certificate

    Examples
    --------
    >>> score = np.linspace(0, 1, 1000)
    >>> Gate(max_error=0.05).fit(score, score > 0.3).accept([0.1, 0.9])
    array([False,  True])
    """

    def __init__(self, *, max_error: float = 0.02, confidence_level: float = 0.95) -> None:
        self.max_error = max_error
        self.confidence_level = confidence_level

    def fit(self, score: ArrayLike, correct: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Choose the threshold; given `groups`, from one random row of each group."""
        target = Target(self.max_error, self.confidence_level)
        values, hits = check_outcomes(score, correct)
        if groups is not None:
            rows = independent_rows(encode_groups(groups, len(values)), len(values))
            values, hits = values[rows], hits[rows]
        delta = 1 - target.level
        self.threshold_ = certified_threshold(values, hits, target.max_error, delta)
        advice = target.advice(values, hits, delta) if self.threshold_ == math.inf else ""
        if advice:
            warnings.warn(advice, stacklevel=2)
        accepted = passes(values, self.threshold_)
        self.certificate_ = Certificate(
            rows=len(values),
            accepted=int(np.count_nonzero(accepted)),
            errors=int(np.count_nonzero(accepted & ~hits)),
            bound=target.max_error,
            level=target.level,
            threshold=self.threshold_,
            by_true_class={},
            advice=advice,
        )
        return self

    def accept(self, score: ArrayLike) -> Mask:
        check_is_fitted(self)
        return passes(check_scores(score), self.threshold_)
