"""Where an adaptive gate puts its threshold. The bound holds whatever is chosen here.

It follows how often recent rows of each score were wrong. Only the ranks of scores are used.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.special import expit, logit

from demur._core.arrays import Floats, Mask
from demur._core.caches import WithoutCaches

_KEPT_LABELS = 2000
_COIN_TOSS = 0.5  # a row that is likelier wrong than right is never worth accepting
_WEIGHT_POWER = 0.25  # of 1 / chance. The full weight would let one audit swing the curve

# The log odds of an error are a smooth curve in the logit of the score's rank.
_BINS = np.linspace(-6, 6, 25)
_USUAL_CURVE = -2 - 0.75 * _BINS


def _covariance(level: float, slope: float, bends: float) -> Floats:
    near = np.exp(-0.5 * (np.subtract.outer(_BINS, _BINS) / 1.5) ** 2)
    return np.asarray(level**2 + slope**2 * np.outer(_BINS, _BINS) + bends**2 * near)


# By half-life in rows, how far the curve may stray from the one before. The long memory knows the
# rare errors, and the short ones follow a sudden change. docs/results.md says what
# these were chosen on.
_MEMORIES = {
    1500: _covariance(2.5, 0.7, 1.0),
    200: _covariance(0.5, 0.25, 0.3),
    25: _covariance(0.4, 0.2, 0.2),
}
_NEWTON_STEPS = 8
_SETTLED = 0.2


def _likeliest_curve(usual: Floats, covariance: Floats, rows: Floats, errors: Floats) -> Floats:
    curve = usual
    for _ in range(_NEWTON_STEPS):
        risk = expit(curve)
        slope = covariance @ (errors - rows * risk) - (curve - usual)
        step = np.linalg.solve(np.eye(len(risk)) + covariance * (rows * risk * (1 - risk)), slope)
        size = np.abs(step).max()
        curve = curve + step / max(size / 2, 1)
        if size < _SETTLED:
            break
    return curve


@dataclass(frozen=True)
class Steering(WithoutCaches):
    # Each row of `labelled` is a number in the stream, a score, a weight, and 1 if it was wrong.
    labelled: Floats = field(default_factory=partial(np.empty, (0, 4)))
    since: float = -math.inf  # earlier rows were scored by another model

    @classmethod
    def starting_from(cls, score: Floats, wrong: Mask, rows_before: int) -> "Steering":
        """Take labelled rows as if they had come, in a random order, just before."""
        rows = np.random.default_rng(0).permutation(np.lexsort((wrong, score)))[:_KEPT_LABELS]
        numbers = rows_before - 0.5 - np.arange(len(rows))[::-1]  # which no real row has
        return cls(np.c_[numbers, score[rows], np.ones(len(rows)), wrong[rows]], rows_before)

    def learning(self, number: Floats, score: Floats, chance: Floats, wrong: Floats) -> "Steering":
        """Return it with more labels. A later one for the same row replaces the earlier."""
        new = np.column_stack([number, score, chance**-_WEIGHT_POWER, wrong])[number > self.since]
        newest_first = np.vstack([self.labelled, new])[::-1]
        kept = np.unique(newest_first[:, 0], return_index=True)[1][-_KEPT_LABELS:]
        return Steering(newest_first[kept], self.since)

    @cached_property
    def _ordered(self) -> Floats:
        return np.sort(self.labelled[:, 1])

    def _rank_logits(self, ordered: Floats) -> Floats:
        below, up_to = (np.searchsorted(self._ordered, ordered, side) for side in ("left", "right"))
        return np.asarray(logit((below + up_to + 1) / (2 * len(self._ordered) + 2)))

    @cached_property
    def _risks(self) -> Floats:
        number, _, weight, wrong = self.labelled[np.argsort(self.labelled[:, 1])].T
        bins = np.searchsorted((_BINS[1:] + _BINS[:-1]) / 2, self._rank_logits(self._ordered))
        curve: Floats = _USUAL_CURVE
        for half_life, covariance in _MEMORIES.items():
            faded = weight * np.exp2((number - number.max()) / half_life)
            rows = np.bincount(bins, faded, len(_BINS)).astype(float)
            errors = np.bincount(bins, faded * wrong, len(_BINS)).astype(float)
            curve = _likeliest_curve(curve, covariance, rows, errors)
        return np.asarray(expit(curve))

    def threshold(self, recent: Floats, target: float) -> float:
        """Return the lowest of the recent scores above which the expected error is on target."""
        if not len(self.labelled) or not len(recent):
            return math.nan
        ordered = np.sort(recent)
        risk = np.interp(self._rank_logits(ordered), _BINS, self._risks)
        expected = np.cumsum(risk[::-1])[::-1] / np.arange(len(risk), 0, -1)
        starts_ties = np.r_[True, ordered[1:] != ordered[:-1]]
        passing = starts_ties & (expected <= target) & (risk < _COIN_TOSS)
        return float(ordered[passing.argmax()]) if passing.any() else math.nan
