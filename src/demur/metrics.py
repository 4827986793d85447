"""How well a score separates right predictions from wrong ones.

Every metric takes ``(score, correct)``: a higher score means more trust. Nothing is scaled, and
no result depends on the order of rows. Where a metric is not defined it is NaN, with a warning.
"""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import average_precision_score, roc_auc_score

from demur._core.arrays import Floats, Ints, Mask
from demur._core.checks import check_outcomes
from demur._core.notes import DemurWarning, warn
from demur._core.options import check_fraction
from demur._core.ranking import block_ends, reliability_bins

__all__ = [
    "augrc",
    "aupr_error",
    "aurc",
    "auroc",
    "bootstrap_interval",
    "coverage_at_risk",
    "ece",
    "excess_aurc",
    "fpr_at_95_tpr",
    "risk_coverage_curve",
]


class _UndefinedWarning(DemurWarning, UndefinedMetricWarning):  # type: ignore[misc]
    """Caught by a filter for demur's warnings, and by one for scikit-learn's."""


def risk_coverage_curve(score: ArrayLike, correct: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Return coverage, risk and threshold, for accepting each distinct score and all above it.

    Examples
    --------
    >>> risk_coverage_curve([0.9, 0.8, 0.8, 0.1], [True, True, False, False])[0]
    array([0.25, 0.75, 1.  ])
    """
    thresholds, accepted, errors = block_ends(*check_outcomes(score, correct))
    return accepted / accepted[-1], errors / accepted, thresholds


def aurc(score: ArrayLike, correct: ArrayLike) -> float:
    """Return the mean error rate of the n prefixes, averaged over all orders of tied scores.

    Examples
    --------
    >>> round(aurc([0.9, 0.1], [True, False]), 6)
    0.25
    """
    values, hits = check_outcomes(score, correct)
    above, through, errors = _error_blocks(values, hits)
    return _prefix_risk(above, through, errors, len(values))


def excess_aurc(score: ArrayLike, correct: ArrayLike) -> float:
    """Return AURC less that of a perfect score, exactly rather than in the large-n limit."""
    values, hits = check_outcomes(score, correct)
    ranks = np.arange(hits.sum(), len(hits))
    perfect = _prefix_risk(ranks, ranks + 1, np.ones(len(ranks), dtype=int), len(hits))
    return max(aurc(values, hits) - perfect, 0.0)


def augrc(score: ArrayLike, correct: ArrayLike) -> float:
    """Return the area under accepted errors / all rows against coverage, by trapezoids from 0."""
    values, hits = check_outcomes(score, correct)
    above, through, errors = _error_blocks(values, hits)
    return float(errors @ (len(values) - (above + through) / 2) / len(values) ** 2)


def auroc(score: ArrayLike, correct: ArrayLike) -> float:
    """Return the chance that a right row outscores a wrong one. Ties count half."""
    values, hits = check_outcomes(score, correct)
    if hits.all() or not hits.any():
        return _warn_undefined("AUROC", "both right and wrong rows")
    return float(roc_auc_score(hits, _ranks(values)))


def aupr_error(score: ArrayLike, correct: ArrayLike) -> float:
    """Return the average precision of finding errors, which are the positive class."""
    values, hits = check_outcomes(score, correct)
    if hits.all():
        return _warn_undefined("AUPR of errors", "a wrong row")
    return float(average_precision_score(~hits, -_ranks(values)))


def fpr_at_95_tpr(score: ArrayLike, correct: ArrayLike) -> float:
    """Return the share of errors accepted by the highest threshold that keeps 95% of right rows.

    Right rows are the positive class. Nothing is interpolated.
    """
    values, hits = check_outcomes(score, correct)
    if hits.all() or not hits.any():
        return _warn_undefined("FPR at 95% TPR", "both right and wrong rows")
    _, accepted, errors = block_ends(values, hits)
    return float(errors[np.argmax(20 * (accepted - errors) >= 19 * hits.sum())] / errors[-1])


def coverage_at_risk(score: ArrayLike, correct: ArrayLike, *, risk: float) -> float:
    """Return the largest coverage with at most this error rate. It measures; `Gate` guarantees."""
    if not 0 <= risk <= 1:
        raise ValueError(f"risk must be between 0 and 1, not {risk!r}.")
    coverage, risks, _ = risk_coverage_curve(score, correct)
    return float(coverage[risks <= risk].max(initial=0))


def ece(confidence: ArrayLike, correct: ArrayLike, *, n_bins: int = 15) -> float:
    """Return the expected calibration error of the top label, as an L1 mean over rows.

    Bins are of equal width and closed on the right; the first one also holds 0.
    """
    values, hits = check_outcomes(confidence, correct)
    outside = (values < 0) | (values > 1)
    if outside.any():
        row = outside.argmax()
        raise ValueError(f"ECE needs confidences from 0 to 1, but row {row} is {values[row]}.")
    if n_bins < 1:
        raise ValueError(f"n_bins must be at least 1, not {n_bins}.")
    rows, stated, observed = reliability_bins(values, hits, n_bins)
    return float(rows @ np.abs(stated - observed) / len(values))


def bootstrap_interval(
    metric: Callable[[Floats, Mask], float],
    score: ArrayLike,
    correct: ArrayLike,
    *,
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    random_state: int | None = 0,
) -> tuple[float, float]:
    """Return the percentile interval of a metric, over the resamples where it is defined."""
    values, hits = check_outcomes(score, correct)
    tail = (1 - check_fraction("confidence_level", confidence_level)) / 2
    if n_resamples < 1:
        raise ValueError(f"n_resamples must be at least 1, not {n_resamples}.")
    order = np.lexsort((hits, values))
    rng = np.random.default_rng(random_state)
    samples = (rng.choice(order, len(order)) for _ in range(n_resamples))
    with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
        results = np.array([metric(values[rows], hits[rows]) for rows in samples])
    if np.isnan(results).all():
        return (_warn_undefined("The interval", "a resample where the metric is defined"),) * 2
    low, high = np.nanquantile(results, [tail, 1 - tail])
    return float(low), float(high)


def _error_blocks(values: Floats, hits: Mask) -> tuple[Ints, Ints, Ints]:
    """Count, for each distinct score of an error, the rows above, those not below, and errors."""
    ordered = np.sort(values)
    wrong, errors = np.unique(values[~hits], return_counts=True)
    below = np.searchsorted(ordered, wrong)
    not_above = below + 1
    # Only tied scores need a second search.
    tied = ordered[np.minimum(not_above, len(ordered) - 1)] == wrong
    not_above[tied] = np.searchsorted(ordered, wrong[tied], side="right")
    return len(values) - not_above, len(values) - below, errors


def _prefix_risk(above: Ints, through: Ints, errors: Ints, n_rows: int) -> float:
    # An error at rank r adds 1/r + ... + 1/n to the sum of risks. Its rank is uniform over its
    # block, and the sum of harmonic numbers over the block has a closed form.
    end = digamma(through + 1.0)
    total = digamma(n_rows + 1.0) - end + 1 / through
    tied = through - above > 1
    a = above[tied]
    b = through[tied]
    total[tied] += 1 - 1 / b - a * (end[tied] - digamma(a + 1.0)) / (b - a)
    return float((errors * total).sum() / n_rows)


def _ranks(values: Floats) -> Ints:
    # scikit-learn refuses infinite scores, which rank like any others.
    return np.unique(values, return_inverse=True)[1]


def _warn_undefined(name: str, need: str) -> float:
    warn(f"{name} needs {need}; it is NaN.", _UndefinedWarning, stacklevel=3)
    return float("nan")
