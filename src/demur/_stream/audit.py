"""Test a bound on later labels, as often as one likes. docs/proofs.md has the proofs."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from demur._core.arrays import Floats, Ints, Mask
from demur._core.checks import as_labels, check_outcomes
from demur._core.options import check_fraction

# The rivals of the bound, by how many times higher their odds of an error are, and their weights.
ODDS_RATIOS = np.array([1.2, 1.7, 2.8, 7.0])
LOG_WEIGHTS = np.log([0.1, 0.4, 0.35, 0.15])
# Half the weight is on a bound that never held. Of the rest, half is on it failing within this
# many labels, and what is left for later falls off like 1 / labels.
_HORIZON = 500
_TILTS = np.geomspace(2e-3, 8, 13)
_CHUNK = 4096


@dataclass(frozen=True)
class AuditState:
    labels: int
    errors: int
    log_wealth: Floats  # by rival: its likelihood ratios, summed over the starts so far
    excess: Floats  # by rival: its largest log likelihood ratio over any start (Page's CUSUM)
    excess_since: Ints
    alarm: list[int]  # the label at which it came, and where the trouble began; or empty


class Audit:
    """Test whether accepted rows are wrong more often than `max_error` allows.

    It may be looked at after every label. If each labelled row is wrong with probability at most
    `max_error`, whatever came before, the chance of ever raising an alarm is at most
    1 - `confidence_level`. Labels must be for all accepted rows or a random sample of them: the
    complaints alone void it. Memory does not grow.

    Attributes
    ----------
    broken_ : bool
        Whether the bound has been refuted. It stays so.
    labels_, errors_ : int
    error_ : float
        The share wrong so far; NaN before any label.
    interval_ : (float, float)
        With probability `confidence_level`, it holds the mean true error rate of the labelled
        rows at all times together.
    since_ : int or None
        Once broken, about the label from which errors ran high, counted from 1.

    Examples
    --------
    >>> audit = Audit(max_error=0.05).update([True] * 500)
    >>> audit.broken_, audit.update([False, True] * 20).broken_, audit.since_
    (False, True, 501)
    """

    def __init__(self, max_error: float = 0.02, confidence_level: float = 0.95) -> None:
        self.max_error = check_fraction("max_error", max_error)
        self.confidence_level = check_fraction("confidence_level", confidence_level)
        nothing = np.zeros(len(ODDS_RATIOS))
        self._state = AuditState(0, 0, nothing - np.inf, nothing, nothing.astype(int), [])

    def update(self, correct: ArrayLike) -> Self:
        """Take in whether each of the next accepted rows was right: one value, or several."""
        given = np.atleast_1d(as_labels(correct))
        if given.shape != (0,):
            hits = check_outcomes(np.zeros(len(given)), given)[1]
            for start in range(0, len(hits), _CHUNK):
                self._state = self._after(~hits[start : start + _CHUNK])
        return self

    def _after(self, wrong: Mask) -> AuditState:
        state = self._state
        path = log_ratios(wrong, self.max_error)
        labels = state.labels + np.arange(len(wrong) + 1)
        unspent = unspent_weight(labels, _HORIZON)
        wealth = wealth_along(path, unspent, state.log_wealth)
        total = mixed(wealth) + unspent[1:]

        def cusum(end: int) -> tuple[Floats, Ints]:
            lows = np.vstack([-state.excess, path[1 : end + 1]])
            low = lows.argmin(axis=0)
            since = np.where(low == 0, state.excess_since, state.labels + low)
            return path[end] - lows.min(axis=0), since

        alarm = state.alarm
        if not alarm and (reached := total >= 1 / (1 - self.confidence_level)).any():
            end = int(reached.argmax()) + 1
            excess, since = cusum(end)
            alarm = [state.labels + end, int(since[excess.argmax()]) + 1]
        errors = state.errors + int(wrong.sum())
        return AuditState(int(labels[-1]), errors, wealth[-1], *cusum(len(wrong)), alarm)

    @property
    def broken_(self) -> bool:
        return bool(self._state.alarm)

    @property
    def since_(self) -> int | None:
        return self._state.alarm[1] if self._state.alarm else None

    @property
    def labels_(self) -> int:
        return self._state.labels

    @property
    def errors_(self) -> int:
        return self._state.errors

    @property
    def error_(self) -> float:
        return self.errors_ / self.labels_ if self.labels_ else math.nan

    @property
    def interval_(self) -> tuple[float, float]:
        delta = (1 - self.confidence_level) / 2
        return (
            lowest_rate(self.errors_, self.labels_, delta),
            1 - lowest_rate(self.labels_ - self.errors_, self.labels_, delta),
        )


def log_ratios(wrong: Mask, bound: float) -> Floats:
    """Return each rival's log likelihood ratio to the bound, from before the first label on."""
    rivals = expit(logit(bound) + np.log(ODDS_RATIOS))
    steps = np.where(wrong[:, None], np.log(rivals / bound), np.log((1 - rivals) / (1 - bound)))
    return np.vstack([np.zeros(len(rivals)), np.cumsum(steps, axis=0)])


def unspent_weight(position: Ints, horizon: int) -> Floats:
    """Return the weight that is left for trouble that starts after each position."""
    return np.where(position == 0, 1, 0.5 / (1 + position / horizon))


def wealth_along(path: Floats, unspent: Floats, before: Floats) -> Floats:
    """Return each rival's log wealth after each label, summed over the starts so far."""
    starts = np.log(-np.diff(unspent))[:, None] - path[:-1]
    return np.asarray(np.logaddexp.accumulate(np.vstack([before, starts]))[1:] + path[1:])


def mixed(log_wealth: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(log_wealth + LOG_WEIGHTS, 700)).sum(axis=-1))


def lowest_rate(events: int, trials: int, delta: float) -> float:
    """Return the lowest mean rate that a mixture of exponential tilts has not ruled out."""

    def surplus(rate: float) -> float:
        tilted = _TILTS * events - trials * np.log1p(rate * np.expm1(_TILTS))
        return float(np.logaddexp.reduce(tilted) + math.log(delta / len(_TILTS)))

    return float(scipy.optimize.brentq(surplus, 0, 1)) if surplus(0) > 0 else 0.0
