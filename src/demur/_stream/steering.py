"""Where an adaptive gate puts its threshold. The bound holds whatever is chosen here.

It follows how often recent rows of each score were wrong. Only the ranks of scores are used.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.special import log_expit, logit

from demur._core.arrays import Floats
from demur._core.caches import WithoutCaches

_KEPT_LABELS = 2000
# Half-lives in rows, and their weights: one follows a sudden change, and one knows the rare errors.
_HALF_LIVES, _MEMORY_WEIGHTS = np.array([100.0, 1500.0]), np.array([1.0, 0.3])
_WEIGHT_POWER = 0.5
_COIN_TOSS = 0.5  # a row that is likelier wrong than right is never worth accepting

# The error is a logistic curve in the logit of the score's rank. All curves on a grid are weighed.
_BINS = np.linspace(-6, 6, 25)
_LEVELS, _SLOPES = (
    own.ravel() for own in np.meshgrid(np.arange(-9, 4, 0.15), np.arange(0, 3.1, 0.25))
)
_LOGITS = _LEVELS[:, None] - _SLOPES[:, None] * _BINS
_LOG_CHANCES = np.hstack([log_expit(-_LOGITS), log_expit(_LOGITS)])  # of right, and then of wrong
_RISKS = np.exp(log_expit(_LOGITS))
_LOG_PRIOR = -0.5 * (((_LEVELS + 2) / 2.5) ** 2 + (_SLOPES - 0.75) ** 2)


@dataclass(frozen=True)
class Steering(WithoutCaches):
    # Each row of `labelled` is a number in the stream, a score, a weight, and 1 if it was wrong.
    labelled: Floats = field(default_factory=partial(np.empty, (0, 4)))
    since: float = -math.inf  # earlier rows were scored by another model

    @classmethod
    def starting_from(cls, score: Floats, wrong: Floats, rows_before: int) -> "Steering":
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
        weight = weight * (
            _MEMORY_WEIGHTS @ np.exp2((number - number.max()) / _HALF_LIVES[:, None])
        )
        bins = np.searchsorted((_BINS[1:] + _BINS[:-1]) / 2, self._rank_logits(self._ordered))
        counts = np.bincount(bins + len(_BINS) * wrong.astype(int), weight, 2 * len(_BINS))
        log_posterior = _LOG_CHANCES @ counts + _LOG_PRIOR
        posterior = np.exp(np.maximum(log_posterior - log_posterior.max(), -50))
        return np.asarray(posterior @ _RISKS / posterior.sum())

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
