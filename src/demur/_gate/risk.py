"""What is known of a row before its label, and how the risk of an error is learnt from that.

The log odds of an error are a curve in the rank of the score, plus an offset for each of the
row's keys: its predicted class, its segment and its device. Drift mostly spoils a few of these.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.spelling import answer_key, as_text, distinct

N_KINDS = 3  # of keys
NO_KEY = 0
_KEY_BITS = 20  # which tell classes apart, and do not give an answer away
_LONGEST_STEP = 2.0


class Prior(NamedTuple):
    """How far the curve's terms, and the offsets of each kind, may stray from where they start."""

    line: Sequence[float]
    offsets: Sequence[float]
    steps: int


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
    digest = zlib.crc32(answer_key(text).encode(errors="replace"))
    return ((kind + 1) << _KEY_BITS) + digest % (1 << _KEY_BITS)


def places_of(keys: Ints) -> tuple[Ints, dict[int, Ints]]:
    """Return the distinct keys, with NO_KEY first, and by kind each row's place among them."""
    found = [np.array([NO_KEY])]
    places = {}
    for kind, column in enumerate(keys.T):
        if column.any():
            values, at = np.unique(column, return_inverse=True)
            first = sum(map(len, found)) - int(values[0] == NO_KEY)
            places[kind] = np.where(column == NO_KEY, 0, at + first)
            found.append(values[values != NO_KEY])
    return np.concatenate(found), places


def likeliest_moves(
    prior: Prior,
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
    precision = np.array(prior.line) ** -2.0

    def slopes() -> tuple[Floats, Floats]:
        risk = 1 / (1 + np.exp(-odds))
        return weight * (wrong - risk), weight * risk * (1 - risk)

    for _ in range(prior.steps):
        surplus, curvature = slopes()
        hessian = (terms.T * curvature) @ terms + np.diag(precision)
        step = np.linalg.solve(hessian, surplus @ terms - precision * line)
        step /= max(np.abs(step).sum() / _LONGEST_STEP, 1)
        line += step
        odds += terms @ step
        for kind, at in places.items():
            surplus, curvature = slopes()
            pull = prior.offsets[kind] ** -2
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
