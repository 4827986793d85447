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

from demur._core.arrays import Floats, Ints, Mask

_ALL_ROWS_SHARE = 0.1  # of the level, for the threshold that accepts every row
_MAX_HALVINGS = 4
_MAX_CANDIDATES = 2000
_MOST_ROWS = 10**12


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

    starts, levels = _starts(n_rows - n_pilot, max_error, delta)
    added = np.bincount(np.searchsorted(shares, starts), levels, minlength=len(candidates))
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


def _starts(n_rows: int, max_error: float, delta: float) -> tuple[list[float], list[float]]:
    """Return the shares of rows at which testing starts, and the level that each start adds."""

    def earliest(n_starts: int) -> float:
        return 1.2 * _flawless_rows(max_error, (1 - _ALL_ROWS_SHARE) * delta / n_starts) / n_rows

    # From the most lenient start the share halves, for as long as a test could still pass.
    ladder = [max(0.85, (1 + earliest(2)) / 2)]
    while len(ladder) <= _MAX_HALVINGS and ladder[-1] / 2 > 1.3 * earliest(len(ladder) + 2):
        ladder.append(ladder[-1] / 2)
    ladder.append(earliest(len(ladder) + 1))
    level = (1 - _ALL_ROWS_SHARE) * delta / len(ladder)
    return [*np.minimum(ladder, 1), 1], [level] * len(ladder) + [_ALL_ROWS_SHARE * delta]


def passes(score: Floats, threshold: Floats | float) -> Mask:
    return np.asarray((score >= threshold) & (threshold < math.inf))


def _at_least(score: Floats, thresholds: Floats) -> Ints:
    return len(score) - np.searchsorted(np.sort(score), thresholds, side="left")


def _flawless_rows(max_error: float, level: float) -> int:
    return math.ceil(math.log(level) / math.log1p(-max_error))


def _pilot_size(n_rows: int, max_error: float, delta: float) -> int:
    """With too few rows to share out the level, only "accept every row" is tested: no pilot."""
    size = math.ceil(1.5 * math.sqrt(n_rows))
    return size if n_rows - size >= _flawless_rows(max_error, _ALL_ROWS_SHARE * delta) else 0


def rows_to_certify(max_error: float, delta: float, expected_error: float) -> int:
    """Return the rows with which accepting everything passes at least four times in five."""
    sizes = [_flawless_rows(max_error, delta)]
    while True:
        for _ in range(200):
            sizes.append(sizes[-1] + 1 + sizes[-1] // 50)
        pilots = np.array([_pilot_size(n_rows, max_error, delta) for n_rows in sizes], dtype=float)
        tested = np.array(sizes, dtype=float) - pilots
        chance = binom.cdf(binom.ppf(0.8, tested, expected_error), tested, max_error)
        if (enough := chance <= np.where(pilots > 0, _ALL_ROWS_SHARE * delta, delta)).any():
            return sizes[int(enough.argmax())]
        if sizes[-1] > _MOST_ROWS:
            return _MOST_ROWS
        sizes = sizes[-1:]
