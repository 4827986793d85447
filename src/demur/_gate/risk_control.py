"""The two tests behind every guarantee. docs/proofs.md has the proofs.

A threshold with r right and w wrong rows at or above it passes the error test when

    sum_j share_j (q_j / e)^w ((1 - q_j) / (1 - e))^r >= 1 / delta,

where e is the bound. With probability 1 - delta, every threshold that passes keeps the bound.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import scipy
from scipy.special import bdtr, bdtrik

from demur._core.arrays import Floats, Ints, Mask

# Each q_j suits a threshold that accepts this share of the rows, and gets this weight.
_ACCEPTED_SHARES = (0.85, 0.45, 0.15)
_LOG_WEIGHTS = np.log([0.6, 0.3, 0.1])
_NEVER = -1e200  # the logarithm of zero, such that 0 times it is 0
_MOST_ROWS = 10**12


def _divergence(rate: float, bound: float) -> float:
    of_right = (1 - rate) * (math.log1p(-rate) - math.log1p(-bound))
    return of_right + (rate * math.log(rate / bound) if rate else 0)


@lru_cache(maxsize=4096)
def rival_rates(n_rows: int, max_error: float, delta: float) -> tuple[float, ...]:
    """Return the q_j: for each share of the rows, the highest error rate that it could certify."""

    def surplus(rate: float, rows: float) -> float:
        return rows * _divergence(rate, max_error) + math.log(delta)

    return tuple(
        scipy.optimize.brentq(surplus, 0, max_error, (rows,)) if surplus(0, rows) > 0 else 0.0
        for rows in (share * n_rows for share in _ACCEPTED_SHARES)
    )


def error_test(accepted: Ints, wrong: Ints, n_rows: int, max_error: float, delta: float) -> Mask:
    """Return which thresholds pass, given the rows that each accepts and the wrong ones."""
    terms = np.empty((len(_LOG_WEIGHTS), len(accepted)))
    right = accepted - wrong
    for term, log_weight, rate in zip(
        terms, _LOG_WEIGHTS, rival_rates(n_rows, max_error, delta), strict=True
    ):
        np.multiply(wrong, math.log(rate / max_error) if rate else _NEVER, out=term)
        term += right * (math.log1p(-rate) - math.log1p(-max_error)) + log_weight
    needed = -math.log(delta)
    largest = terms.max(axis=0)
    passed = largest >= needed
    # The sum is at most the number of terms times the largest, so few need adding up.
    close = np.flatnonzero(~passed & (largest > needed - math.log(len(terms))))
    if len(close):
        passed[close] = np.logaddexp.reduce(terms[:, close]) >= needed
    return np.asarray(passed)


def certified_threshold(
    samples: Sequence[tuple[Floats, Mask, float]],
    max_error: float,
    lowest: float = -math.inf,
    floor: float = -math.inf,
) -> float:
    """Return the lowest threshold that passes on every (score, correct, delta) sample, or infinity.

    It is at least `lowest`. It is at least `floor` too, unless only lower ones pass.
    """
    ordered = [(np.sort(score), np.sort(score[~correct])) for score, correct, _ in samples]
    scores = ordered[0][0]
    start = max(lowest, floor)
    # Right rows only help the test, so above `start` a threshold stops just short of a wrong one.
    stops = np.searchsorted(scores, np.concatenate([w[w >= start] for _, w in ordered]), "right")
    below = scores[np.searchsorted(scores, lowest) : np.searchsorted(scores, start)]
    candidates = np.r_[below, start, scores[stops[stops < len(scores)]]]
    passed = np.ones(len(candidates), dtype=bool)
    for sample, (*_, delta) in zip(ordered, samples, strict=True):
        accepted, wrong = (np.asarray(len(s) - np.searchsorted(s, candidates)) for s in sample)
        passed &= error_test(accepted, wrong, len(sample[0]), max_error, delta)
    passing = candidates[passed]
    if (passing >= start).any():
        return float(passing[passing >= start].min())
    return float(passing.max()) if len(passing) else math.inf


def exceedance_threshold(harmful: Floats, n_rows: int, rate: float, delta: float) -> float:
    """Return the lowest threshold that, but for a chance of delta, few harmful rows reach.

    `harmful` holds the scores of those among `n_rows` rows that must not be accepted. "Few" is
    at most `rate` of all rows.
    """
    allowed = int((bdtr(np.arange(n_rows), n_rows, rate) <= delta).sum()) - 1 if n_rows else -1
    if allowed < 0:
        return math.inf
    if len(harmful) <= allowed:
        return -math.inf
    return float(np.nextafter(np.sort(harmful)[-1 - allowed], math.inf))


def passes(score: Floats, threshold: Floats | float) -> Mask:
    return np.asarray((score >= threshold) & (threshold < math.inf))


def flawless_rows(rate: float, delta: float) -> int:
    """Return the fewest rows with which either test can pass."""
    return math.ceil(math.log(delta) / math.log1p(-rate))


def rows_to_certify(max_error: float, delta: float, expected_error: float) -> int:
    """Return the rows with which accepting everything passes at least four times in five."""
    # Fewer rows could not pass even against the one rival that suits them best.
    n_rows = math.ceil(-math.log(delta) / max(_divergence(expected_error, max_error), 1e-15))
    while n_rows < _MOST_ROWS:
        wrong = np.ceil([bdtrik(0.8, n_rows, expected_error) if expected_error else 0])
        if error_test(np.array([n_rows]), wrong, n_rows, max_error, delta)[0]:
            return n_rows
        n_rows += 1 + n_rows // 50
    return _MOST_ROWS
