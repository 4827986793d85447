"""Turn a raw view into numbers that heads and screens can read."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from demur._core.arrays import (
    Floats,
    Ints,
    Mask,
    Matrix,
    count_by_row,
    dense,
    stored_values,
)
from demur._views.subspace import Subspace

ABSURD_FACTOR = 1e8  # times the largest training value


def seen_share(x: Matrix, is_whole: bool = False) -> Floats:
    gaps = count_by_row(x, np.isnan)
    return np.asarray(1.0 - (gaps > 0 if is_whole else gaps / x.shape[1]))


@dataclass(frozen=True)
class Cleaner:
    keep_sparse: bool
    limit: float
    subspace: Subspace
    levels: Ints | None = None  # each column's number of categories, if any has some
    is_whole: bool = False  # a row with one gap is missing

    @classmethod
    def fit(
        cls, x: Matrix, levels: Ints, is_whole: bool, rows: Ints, rng: np.random.Generator
    ) -> "Cleaner":
        """Learn to fill empty cells from `rows` alone."""
        values = stored_values(x)
        largest = max(
            np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)
        )
        categories = levels if levels.any() else None
        sample = _one_hot(x[rows], categories)
        sample = sample[np.flatnonzero(seen_share(sample, is_whole))]
        if not sample.shape[0]:
            sample = np.zeros((1, sample.shape[1]))
        # Decided by content, so that the same numbers give the same model in any container.
        filled = np.count_nonzero(stored_values(sample)) / np.prod(sample.shape)
        keep_sparse = bool(x.shape[1] > 256 and filled < 0.15 and categories is None)
        subspace = Subspace.fit_with_gaps(_stored_as(sample, keep_sparse), rng)
        return cls(
            keep_sparse, ABSURD_FACTOR * (float(largest) or 1), subspace, categories, is_whole
        )

    def clean(self, x: Matrix) -> tuple[Matrix, Floats, Mask]:
        """Return finite rows, each one's share of seen cells, and which rows were absurd.

        Missing and absurd rows come back as zeros, for the caller to ignore.
        """
        n_rows = x.shape[0]
        values = stored_values(x)
        if not values.size or float(max(values.max(), -values.min())) <= self.limit:
            x = _one_hot(x, self.levels)
            return _stored_as(x, self.keep_sparse), np.ones(n_rows), np.zeros(n_rows, dtype=bool)
        seen = seen_share(x, self.is_whole)
        absurd = count_by_row(x, lambda cells: np.abs(cells) > np.float64(self.limit)) > 0
        x = _one_hot(x.astype(float), self.levels)
        blank = absurd | (seen == 0)
        stored_values(x)[np.repeat(blank, np.diff(x.indptr)) if sparse.issparse(x) else blank] = 0
        return self.subspace.filled(_stored_as(x, self.keep_sparse)), seen, absurd


def _stored_as(x: Matrix, keep_sparse: bool) -> Matrix:
    # In one memory order, since sums round differently in another.
    return (
        sparse.csr_array(x, dtype=float) if keep_sparse else np.ascontiguousarray(dense(x), float)
    )


def _one_hot(x: Matrix, levels: Ints | None) -> Matrix:
    """Give each category a column of its own, all empty where the cell is."""
    if levels is None:
        return x
    widths = np.maximum(levels, 1)
    repeated = np.repeat(dense(x), widths, axis=1)
    codes = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
    is_code = np.repeat(levels > 0, widths) & (repeated == repeated)
    return np.where(is_code, repeated == codes, repeated)
