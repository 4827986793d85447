"""The risk by which an adaptive gate ranks rows. The bound holds whatever is learnt here.

The log odds of an error are a line in the rank of the score, with a bend, plus an offset for the
row's predicted class, its segment and its device. Drift mostly spoils a few of these.
"""

import math
import zlib
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.spelling import as_text, distinct

N_KINDS = 3  # of keys: the predicted class, the segment and the device
NO_KEY = 0
_KEY_BITS = 20  # which tell classes apart, and do not give an answer away
_KEPT_LABELS = 3000
_KNOTS = np.linspace(0, 1, 129)
_USUAL_LINE = np.array([-2.0, -0.75, 0.0])
_WEIGHT_POWER = 0.25  # of 1 / chance. The full weight would let one audit swing the line
_LONGEST_STEP = 2.0


class Memory(NamedTuple):
    """How far its line and its offsets may stray from those of the longer memories."""

    half_life: int  # in rows
    line: tuple[float, float, float]
    offsets: tuple[float, float, float]
    steps: int


# The long memory knows the rare errors, and the short ones follow a sudden change.
_MEMORIES = (
    Memory(2500, (2.5, 0.7, 0.3), (1.0, 0.5, 0.5), 4),
    Memory(400, (0.7, 0.2, 0.1), (0.7, 0.3, 0.3), 2),
    Memory(50, (0.8, 0.25, 0.15), (1.3, 0.5, 0.5), 3),
)
_HALF_LIVES_READ = 7
_DISTRUST = 0.25


class Cues(NamedTuple):
    """What is known of rows before their labels."""

    score: Floats
    keys: Ints  # (rows, kinds)

    @classmethod
    def of(
        cls,
        score: Floats,
        label: Labels | None = None,
        segment: Labels | None = None,
        device: Labels | None = None,
    ) -> "Cues":
        keys = np.full((len(score), N_KINDS), NO_KEY)
        for kind, column in enumerate((label, segment, device)):
            if column is not None:
                values, places = distinct(column)
                keys[:, kind] = np.array([_key(value, kind) for value in values], int)[places]
        return cls(score, keys)

    def take(self, rows: Ints | Mask | slice) -> "Cues":
        return Cues(self.score[rows], self.keys[rows])


def _key(value: object, kind: int) -> int:
    if not (text := as_text(value)):
        return NO_KEY
    return ((kind + 1) << _KEY_BITS) + zlib.crc32(text.encode(errors="replace")) % (1 << _KEY_BITS)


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
        """Return it with more labels. A later one for the same row replaces the earlier."""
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
        keys, places = self._places()
        line = _USUAL_LINE.copy()
        offsets = np.zeros(len(keys))
        odds = terms @ line
        for memory in _MEMORIES:
            rows = slice(
                np.searchsorted(number, number[-1] - _HALF_LIVES_READ * memory.half_life), None
            )
            faded = weight[rows] * np.exp2((number[rows] - number[-1]) / memory.half_life)
            recent = {kind: at[rows] for kind, at in places.items()}
            moves = _likeliest(
                memory, terms[rows], recent, len(keys), odds[rows], faded, wrong[rows]
            )
            line += moves[0]
            offsets += moves[1]
        # A short calm says little of the next rows, so the shortest memory is slow to trust.
        line[0] -= _DISTRUST * min(moves[0][0], 0)
        offsets -= _DISTRUST * np.minimum(moves[1], 0)
        return RiskModel(knots, line, keys, offsets)

    def _places(self) -> tuple[Ints, dict[int, Ints]]:
        """Return the keys, with NO_KEY first, and each row's place among them for each kind."""
        keys = [np.array([NO_KEY])]
        places = {}
        for kind, column in enumerate(self.labelled[:, 4:].T.astype(int)):
            if column.any():
                values, at = np.unique(column, return_inverse=True)
                first = sum(map(len, keys)) - int(values[0] == NO_KEY)
                places[kind] = np.where(column == NO_KEY, 0, at + first)
                keys.append(values[values != NO_KEY])
        return np.concatenate(keys), places


def _likeliest(
    memory: Memory,
    terms: Floats,
    places: dict[int, Ints],
    n_keys: int,
    odds: Floats,
    weight: Floats,
    wrong: Floats,
) -> tuple[Floats, Floats]:
    """Return how far the line and the offsets move, by Newton's steps on each in turn.

    `odds` moves with them, in place.
    """
    line = np.zeros(terms.shape[1])
    offsets = np.zeros(n_keys)
    precision = np.array(memory.line) ** -2.0

    def slopes() -> tuple[Floats, Floats]:
        risk = 1 / (1 + np.exp(-odds))
        return weight * (wrong - risk), weight * risk * (1 - risk)

    for _ in range(memory.steps):
        surplus, curvature = slopes()
        hessian = (terms.T * curvature) @ terms + np.diag(precision)
        step = np.linalg.solve(hessian, surplus @ terms - precision * line)
        step /= max(np.abs(step).sum() / _LONGEST_STEP, 1)
        line += step
        odds += terms @ step
        for kind, at in places.items():
            surplus, curvature = slopes()
            pull = memory.offsets[kind] ** -2
            step = (np.bincount(at, surplus, n_keys) - pull * offsets) / (
                np.bincount(at, curvature, n_keys) + pull
            )
            step = np.where(
                np.bincount(at, minlength=n_keys) > 0, step.clip(-_LONGEST_STEP, _LONGEST_STEP), 0
            )
            step[0] = 0  # NO_KEY
            offsets += step
            odds += step[at]
    return line, offsets
