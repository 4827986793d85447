"""Choose a threshold whose error rate among accepted rows is bounded (Learn then Test).

A few rows, the pilot, are set aside. Their scores alone fix the candidate thresholds and where
testing starts, so these are independent of the rows that are tested. Candidates are tested from
strict to lenient with exact binomial tests. Each start adds its share of the level; a candidate
that passes hands its level on, and one that fails loses it. This fallback procedure bounds the
chance that any candidate passes wrongly, whether or not risk is monotone in the score.
"""

import math

import numpy as np
from scipy.special import bdtr
from scipy.stats import binom

from demur._maths.arrays import Floats, Ints, Mask

_START_SHARES = (0.3, 0.3, 0.3, 0.1)  # the last start is the threshold that accepts every row
_MAX_CANDIDATES = 2000


def certified_threshold(score: Floats, correct: Mask, max_error: float, delta: float) -> float:
    """Return the lowest threshold that passes; infinity if none does."""
    n_rows = len(score)
    n_pilot = _pilot_size(n_rows, max_error, delta)
    if n_pilot == 0:
        passed = n_rows > 0 and bdtr(n_rows - correct.sum(), n_rows, max_error) <= delta
        return -math.inf if passed else math.inf
    pilot = np.random.default_rng(0).choice(n_rows, n_pilot, replace=False)
    pilot_scores = np.sort(score[pilot])
    shares = np.linspace(0, 1, min(3 * n_pilot, _MAX_CANDIDATES))[1:-1]
    # The pilot's i-th smallest score has, on average, a share i/(size + 1) of rows below it.
    below = np.arange(1, n_pilot + 1) / (n_pilot + 1)
    candidates = np.r_[np.interp(1 - shares, below, pilot_scores.clip(-1e300, 1e300)), -np.inf]
    accepted = _at_least(score, candidates) - _at_least(pilot_scores, candidates)
    errors = _at_least(score[~correct], candidates)
    errors -= _at_least(score[pilot][~correct[pilot]], candidates)
    pvalues = np.where(accepted > 0, bdtr(errors, np.maximum(accepted, 1), max_error), 1)

    first = 1.2 * _flawless_rows(max_error, _START_SHARES[0] * delta) / (n_rows - n_pilot)
    last = max(0.8, (1 + first) / 2)
    starts = np.searchsorted(shares, [first, math.sqrt(first * last), last, 1])
    added = np.bincount(starts, np.array(_START_SHARES) * delta, minlength=len(candidates))
    threshold, level = math.inf, 0.0
    for candidate, pvalue, extra in zip(
        candidates.tolist(), pvalues.tolist(), added.tolist(), strict=True
    ):
        level += extra
        if level > 0 and pvalue <= level:
            threshold = candidate
        else:
            level = 0.0
    return threshold


def passes(score: Floats, threshold: Floats | float) -> Mask:
    return np.asarray((score >= threshold) & (threshold < math.inf))


def _at_least(score: Floats, thresholds: Floats) -> Ints:
    return len(score) - np.searchsorted(np.sort(score), thresholds, side="left")


def _flawless_rows(max_error: float, level: float) -> int:
    return math.ceil(math.log(level) / math.log1p(-max_error))


def _pilot_size(n_rows: int, max_error: float, delta: float) -> int:
    """With too few rows to share out the level, only "accept every row" is tested: no pilot."""
    size = math.ceil(1.5 * math.sqrt(n_rows))
    return size if n_rows - size >= _flawless_rows(max_error, _START_SHARES[-1] * delta) else 0


def rows_to_certify(max_error: float, delta: float, expected_error: float) -> int:
    """Return the rows with which accepting everything passes at least four times in five."""
    n_rows = _flawless_rows(max_error, delta)
    while True:
        n_pilot = _pilot_size(n_rows, max_error, delta)
        tested, level = n_rows - n_pilot, _START_SHARES[-1] * delta if n_pilot else delta
        if binom.cdf(binom.ppf(0.8, tested, expected_error), tested, max_error) <= level:
            return n_rows
        n_rows += 1 + n_rows // 50
