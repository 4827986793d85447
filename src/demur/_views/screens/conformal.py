"""Conformal p-values, and the ranks that control false alarms."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from demur._core.arrays import Floats, Mask


def threshold_rank(n_rows: int, alpha: float, confidence_level: float | None) -> int:
    """Return r such that scores above the r-th smallest are flagged; n_rows + 1 if none can be."""
    ranks = np.arange(1, n_rows + 1)
    # The same division as in the p-value, so that p <= alpha and the threshold always agree.
    valid = (n_rows + 1 - ranks) / (n_rows + 1) <= alpha
    if confidence_level is not None:
        valid = binom.cdf(ranks - 1, n_rows, 1 - alpha) >= confidence_level
    return n_rows + 1 - int(valid.sum())


def flag_threshold(calibration: Floats, alpha: float, confidence_level: float | None) -> float:
    rank = threshold_rank(len(calibration), alpha, confidence_level)
    return float(calibration[rank - 1]) if rank <= len(calibration) else math.inf


def rows_to_flag(alpha: float, confidence_level: float | None) -> int:
    """Return the fewest calibration rows with which anything can be flagged."""
    if confidence_level is not None:
        return math.ceil(math.log1p(-confidence_level) / math.log1p(-alpha))
    rows = max(1, math.floor(1 / alpha) - 2)
    while 1 / (rows + 1) > alpha:
        rows += 1
    return rows


@dataclass(frozen=True)
class ViewCalibration:
    """Each view's sorted scores on clean rows. In (rows, views) scores, NaN is a missing view."""

    scores: list[Floats]
    thresholds: Floats

    @classmethod
    def fit(cls, clean: Floats, alpha: float, confidence_level: float | None) -> "ViewCalibration":
        scores = [np.sort(column[~np.isnan(column)]) for column in clean.T]
        thresholds = [flag_threshold(clean, alpha, confidence_level) for clean in scores]
        return cls(scores, np.array(thresholds))

    def pvalues(self, scores: Floats) -> Floats:
        # Ties count against flagging, which keeps the p-value valid for discrete scores.
        pairs = zip(self.scores, scores.T, strict=True)
        below = np.array([clean.searchsorted(new) for clean, new in pairs]).T
        sizes = np.array([len(clean) for clean in self.scores])
        return np.where(np.isnan(scores), np.nan, (1 + sizes - below) / (1 + sizes))

    def flagged(self, scores: Floats) -> Mask:
        return np.asarray(np.isnan(scores) | (scores > self.thresholds))
