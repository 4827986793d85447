"""Accept or refer by any score, with a bound on the error among accepted rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from demur._core.arrays import Floats, Ints, Mask
from demur._core.checks import as_array, check_outcomes, check_scores, encode_groups
from demur._core.frames import common_index, paired
from demur._core.notes import warn
from demur._core.options import check_fraction
from demur._core.repeats import Repeats, note_on_copies
from demur._core.splits import independent_rows
from demur._gate.certificate import Certificate, identified
from demur._gate.guarantees.base import Conditions
from demur._gate.guarantees.error_bound import ErrorBound
from demur._gate.logs import come_in_bursts, one_per_stretch, stretches
from demur._gate.risk_control import passes
from demur._gate.scoring import Sample
from demur._gate.spec import CannotCertifyWarning

_ORDER_AS_TIME = (
    "These rows are much like their neighbours, so they are taken as a log, in the order given. "
    "If they come in groups, give groups=."
)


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
        """Choose the threshold. It is never below the lowest score given here.

        Copies of a record count once, while coarse scores that tie keep their weight. Rows whose
        errors or scores come in bursts are taken as a log, and thinned.

        Parameters
        ----------
        score : (rows,) array
            Higher means more trust.
        correct : (rows,) bool array
        groups : (rows,) array, optional
            Who each row belongs to. One random row of each group is used.
        """
        bound = ErrorBound(check_fraction("max_error", self.max_error))
        level = check_fraction("confidence_level", self.confidence_level)
        values, hits = check_outcomes(score, correct)
        groups = paired(groups, common_index([score, correct]), "groups")
        log_rows = 0
        codes = encode_groups(groups, len(values))
        if codes is None:
            rows = _each_record_once(values, hits)
            note = note_on_copies(len(values), len(rows))
        else:
            rows = independent_rows(codes, values, hits)
            note = ""
        values = values[rows]
        hits = hits[rows]
        if codes is None and come_in_bursts(values, ~hits):
            warn(_ORDER_AS_TIME, stacklevel=2)
            log_rows = len(values)
            rows = one_per_stretch(stretches(values, ~hits), seed=0)
            values = values[rows]
            hits = hits[rows]
        conditions = Conditions(
            np.zeros(1), 1 - level, level, "rows" if groups is None else "groups"
        )
        nowhere = np.zeros(len(values), dtype=bool)
        sample = Sample(values, nowhere.view(np.int8), (~hits).view(np.int8), ~nowhere, nowhere)
        thresholds, advice = bound.thresholds([sample], conditions, values.min(keepdims=True))
        if advice:
            warn(advice, CannotCertifyWarning, stacklevel=2)
        self.threshold_ = _rounded_down(float(thresholds[0]), as_array(score).dtype)
        accepted = passes(values, self.threshold_)
        certificate = Certificate(
            rows=len(values),
            accepted=int(np.count_nonzero(accepted)),
            errors=int(np.count_nonzero(accepted & ~hits)),
            bound=bound.rate,
            level=level,
            threshold=self.threshold_,
            by_true_class={},
            advice=advice,
            unit=conditions.unit,
            log_rows=log_rows,
            note=note,
        )
        self.certificate_ = identified(certificate, thresholds)
        return self

    def accept(self, score: ArrayLike) -> Mask:
        check_is_fitted(self)
        threshold = self.threshold_
        dtype = as_array(score).dtype
        if dtype.kind == "f" and abs(threshold) <= np.finfo(dtype).max:
            threshold = float(dtype.type(threshold))  # rounded as the scores that tie with it were
        return passes(check_scores(score), threshold)


def _each_record_once(score: Floats, correct: Mask) -> Ints:
    if len(np.unique(score)) == len(score):
        return np.arange(len(score))
    bits = np.ascontiguousarray(score).view(np.int64)  # a lone number is its own digest
    repeats = Repeats.among(bits, [score[:, None]], correct.astype(int))
    return repeats.counted_once(~correct)


def _rounded_down(threshold: float, dtype: np.dtype[Any]) -> float:
    """Return the lowest float64 that scores of a shorter type would have rounded to it."""
    if dtype not in (np.float16, np.float32) or not np.isfinite(threshold):
        return threshold
    below = float(np.nextafter(dtype.type(threshold), dtype.type(-np.inf)))
    return float(np.nextafter((threshold + below) / 2, np.inf))
