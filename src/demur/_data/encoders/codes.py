"""A column of many values as how each one's classes differ from the usual. Unseen is usual."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Labels, dense
from demur._core.caches import WithoutCaches
from demur._core.spelling import meaning
from demur._data.encoders.text import is_empty
from demur._data.redaction import FEWEST_ROWS

_MOST_DIRECTIONS = 16
_AS_UNSEEN = 12  # one training row in so many, so that the screen knows such rows
_USUAL_ROWS = (2.0, 200.0)  # the fewest and most that a value's own rows are mixed with


@dataclass(frozen=True)
class CodeEncoder(WithoutCaches):
    column: str
    values: list[str]
    effects: Floats  # (values, directions)

    kind: ClassVar[str] = "values"
    is_whole: ClassVar[bool] = True

    @classmethod
    def fit(cls, texts: Labels, column: str, y: Ints, folds: Ints) -> tuple["CodeEncoder", Floats]:
        """Return the encoder, and the training rows' features from the other folds' labels."""
        values, codes = np.unique(np.array(list(map(meaning, texts)), object), return_inverse=True)
        seen = ~np.fromiter(map(is_empty, texts), bool, len(texts))

        is_common = np.bincount(codes) >= FEWEST_ROWS  # the others are not kept, and so are unseen

        def effects_in(rows: Ints) -> Floats:
            pairs = np.ones(len(codes[rows])), (codes[rows], y[rows])
            counts = dense(sparse.coo_array(pairs, (len(values), y.max() + 1)))
            return np.asarray(_effects(counts) * is_common[:, None])

        effects = effects_in(seen)
        directions = np.linalg.eigh(effects.T @ effects)[1][:, ::-1][
            :, : min(y.max(), _MOST_DIRECTIONS)
        ]
        features = np.full((len(y), directions.shape[1]), np.nan)
        for fold in np.unique(folds):
            out = seen & (folds == fold)
            features[out] = (effects_in(seen & ~out) @ directions)[codes[out]]
        features[seen & (np.arange(len(y)) % _AS_UNSEEN == 0)] = 0
        return cls(column, values[is_common].tolist(), effects[is_common] @ directions), features

    @property
    def features(self) -> list[str]:
        return [self.column] * self.effects.shape[1]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {value: place for place, value in enumerate(self.values)}

    def encode(self, cells: Labels) -> Floats:
        places = np.array([self._places.get(meaning(text), -1) for text in cells[:, 0]], dtype=int)
        features = np.zeros((len(places), self.effects.shape[1]))
        features[places >= 0] = self.effects[places[places >= 0]]
        features[np.fromiter(map(is_empty, cells[:, 0]), bool, len(cells))] = np.nan
        return np.asarray(features)


def _effects(counts: Floats) -> Floats:
    """Shrink each value's class shares towards the usual, as far as the values are alike."""
    sizes = counts.sum(axis=1)
    usual = counts.sum(axis=0) / max(counts.sum(), 1)
    by_chance = usual @ usual
    pairs = max(sizes @ (sizes - 1), 1)
    agreement = ((counts * (counts - 1)).sum() / pairs - by_chance) / max(1 - by_chance, 1e-9)
    mixed = np.clip(1 / max(agreement, 1e-9) - 1, *_USUAL_ROWS)
    return np.asarray((counts - sizes[:, None] * usual) / (sizes[:, None] + mixed))
