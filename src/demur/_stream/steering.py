"""The risk by which an adaptive gate ranks rows. The bound holds whatever is learnt here."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import expit, logit

from demur._core.arrays import Floats, Ints, Mask
from demur._gate.risk import N_KINDS, Cues, Prior, likeliest_moves, places_of

_KEPT_LABELS = 3000
_KNOTS = np.linspace(0, 1, 129)
_USUAL_LINE = np.array([-2.0, -0.75, 0.0])
_WEIGHT_POWER = 0.25  # of 1 / chance. The full weight would let one audit swing the line


# By half-life in rows, each beside the one before. The long memory knows the rare errors, and the
# short ones follow a sudden change.
_MEMORIES = {
    2500: Prior((2.5, 0.7, 0.3), (1.0, 0.5, 0.5), 4),
    400: Prior((0.7, 0.2, 0.1), (0.7, 0.3, 0.3), 2),
    50: Prior((0.8, 0.25, 0.15), (1.3, 0.5, 0.5), 3),
}
_HALF_LIVES_READ = 7
_DISTRUST = 0.25


@dataclass(frozen=True)
class RiskModel:
    knots: Floats  # quantiles of the labelled rows' scores
    line: Floats
    keys: Ints  # sorted
    offsets: Floats

    def risks(self, cues: Cues) -> Floats:
        places = np.searchsorted(self.keys, cues.keys).clip(max=len(self.keys) - 1)
        offsets = np.where(self.keys[places] == cues.keys, self.offsets[places], 0)
        return np.asarray(expit(_terms(self.knots, cues.score) @ self.line + offsets.sum(axis=1)))


def _terms(knots: Floats, score: Floats) -> Floats:
    ranks = np.searchsorted(knots, score, "left") + np.searchsorted(knots, score, "right") + 1
    rank = logit(ranks / (2 * len(knots) + 2))
    return np.column_stack([np.ones(len(rank)), rank, np.abs(rank)])


@dataclass(frozen=True)
class Steering:
    # Each row is a number in the stream, a score, a weight, 1 if it was wrong, and then its keys.
    labelled: Floats = field(default_factory=partial(np.empty, (0, 4 + N_KINDS)))
    since: float = -math.inf  # earlier rows were scored by another model

    @classmethod
    def starting_from(cls, cues: Cues, wrong: Mask, rows_before: int) -> "Steering":
        """Take labelled rows as if they had come, in a random order, just before."""
        order = np.lexsort((*cues.keys.T, wrong, cues.score))
        rows = np.random.default_rng(0).permutation(order)[:_KEPT_LABELS]
        numbers = rows_before - 0.5 - np.arange(len(rows))[::-1]  # which no real row has
        labelled = np.c_[
            numbers, cues.score[rows], np.ones(len(rows)), wrong[rows], cues.keys[rows]
        ]
        return cls(labelled, rows_before)

    def learning(self, number: Floats, cues: Cues, chance: Floats, wrong: Mask) -> "Steering":
        """Return the steering with more labels. A row's later label replaces its earlier one."""
        new = np.c_[number, cues.score, chance**-_WEIGHT_POWER, wrong, cues.keys][
            number > self.since
        ]
        labelled = np.vstack([self.labelled, new])
        if (np.diff(labelled[-len(new) - 1 :, 0]) <= 0).any():
            labelled = labelled[::-1][np.unique(labelled[::-1, 0], return_index=True)[1]]
        return Steering(labelled[-_KEPT_LABELS:], self.since)

    @property
    def cues(self) -> Cues:
        return Cues(self.labelled[:, 1], self.labelled[:, 4:].astype(int))

    def fitted(self) -> RiskModel | None:
        if not len(self.labelled):
            return None
        number, score, weight, wrong = self.labelled[:, :4].T.copy()
        order = np.argsort(score)
        knots = score[order[(_KNOTS * (len(score) - 1)).astype(int)]]
        terms = np.empty((len(score), len(_USUAL_LINE)))
        terms[order] = _terms(knots, score[order])
        keys, places = places_of(self.cues.keys)
        line = _USUAL_LINE.copy()
        offsets = np.zeros(len(keys))
        odds = terms @ line
        for half_life, prior in _MEMORIES.items():
            rows = slice(np.searchsorted(number, number[-1] - _HALF_LIVES_READ * half_life), None)
            faded = weight[rows] * np.exp2((number[rows] - number[-1]) / half_life)
            recent = {kind: at[rows] for kind, at in places.items()}
            moves = likeliest_moves(
                prior, terms[rows], recent, len(keys), odds[rows], faded, wrong[rows]
            )
            line += moves[0]
            offsets += moves[1]
        # A short calm says little of the next rows, so the shortest memory is slow to trust.
        line[0] -= _DISTRUST * min(moves[0][0], 0)
        offsets -= _DISTRUST * np.minimum(moves[1], 0)
        return RiskModel(knots, line, keys, offsets)
