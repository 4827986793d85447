"""A view's principal subspace: it fills empty cells, and gives the screen its coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from demur._core.arrays import (
    Floats,
    Matrix,
    alike_rows,
    column_moments,
    count_by_row,
    dense,
    scaled,
    squared_norms,
    stored_values,
)

RANK = 32


@dataclass(frozen=True)
class Subspace:
    factors: Floats  # to standard units
    centre: Floats  # in standard units
    directions: Floats  # (columns, rank)
    variances: Floats
    noise: float  # variance of one column off the subspace

    @classmethod
    def fit(cls, x: Matrix, rng: np.random.Generator) -> "Subspace":
        """Fit on rows with no empty cell."""
        n_rows, n_columns = x.shape
        mean, deviation, span = column_moments(x)
        # The range tames columns that are nearly always zero, such as rare words.
        unit = np.maximum(deviation, span / 6)
        unit[span == 0] = np.median(unit[span > 0]) if span.any() else 1
        x = scaled(x, 1 / unit)
        centre = mean / unit
        offset = centre
        if not sparse.issparse(x):
            x = x - centre
            offset = np.zeros(n_columns)
        # Randomised SVD, centred implicitly so that a sparse view stays sparse.
        rank = min(RANK, n_columns, max(1, n_rows // 4))
        basis = rng.normal(size=(n_columns, min(rank + 8, n_columns)))
        for _ in range(3):
            sketch = np.linalg.qr(x @ basis - offset @ basis)[0]
            basis = x.T @ sketch - np.outer(offset, sketch.sum(axis=0))
        directions, singular, _ = np.linalg.svd(basis, full_matrices=False)
        variances = singular[:rank] ** 2 / n_rows
        total = float(((deviation / unit) ** 2).sum())
        noise = max((total - variances.sum()) / max(n_columns - rank, 1), 1e-4)
        directions = directions[:, :rank].copy()
        return cls(1 / unit, centre, directions, np.maximum(variances, noise), noise)

    @classmethod
    def fit_with_gaps(cls, x: Matrix, rng: np.random.Generator) -> "Subspace":
        """Fit on rows with empty cells, starting from each column's mean."""
        empty = np.isnan(stored_values(x))
        if not empty.any():
            return cls.fit(x, rng)
        columns = x.indices[empty] if sparse.issparse(x) else np.nonzero(empty)[1]
        rough = x.copy()
        stored_values(rough)[empty] = 0
        seen = x.shape[0] - np.bincount(columns, minlength=x.shape[1])
        stored_values(rough)[empty] = (rough.sum(axis=0) / np.maximum(seen, 1))[columns]
        return cls.fit(cls.fit(rough, rng).filled(x), rng)

    def read(self, x: Matrix, rank: int = RANK) -> tuple[Floats, Floats, Floats]:
        """Return coordinates, and squared distances from the centre and from zero."""
        x = scaled(x, self.factors)
        directions = self.directions[:, :rank]
        from_zero = squared_norms(x)
        if sparse.issparse(x):
            from_centre = from_zero - 2 * (x @ self.centre) + self.centre @ self.centre
            coordinates = x @ directions - self.centre @ directions
            return coordinates, np.maximum(from_centre, 0), from_zero
        x -= self.centre
        return x @ directions, squared_norms(x), from_zero

    def filled(self, x: Matrix) -> Matrix:
        """Replace each NaN by its expectation given the row's other cells (probabilistic PCA)."""
        rows = np.flatnonzero(count_by_row(x, np.isnan))
        if not len(rows):
            return x
        x = x.copy()
        if sparse.issparse(x):
            for row in rows:
                stored = x.data[x.indptr[row] : x.indptr[row + 1]]
                stored[np.isnan(stored)] = self._guesses(dense(x[[row]]))[0]
            return x
        for alike in (rows[pattern_rows] for pattern_rows in alike_rows(np.isnan(x[rows]))):
            x[np.ix_(alike, np.isnan(x[alike[0]]))] = self._guesses(x[alike])
        return x

    def _guesses(self, x: Floats) -> Floats:
        """Return the expected values of the empty cells, which are the same in every row."""
        cells = x * self.factors - self.centre
        empty = np.isnan(cells[0])
        inertia = np.diag(1 + self.noise / np.maximum(self.variances - self.noise, 1e-12))
        lost = self.directions[empty]
        seen = np.where(empty, 0, cells) @ self.directions
        guesses = (lost @ np.linalg.solve(inertia - lost.T @ lost, seen.T)).T + self.centre[empty]
        return np.asarray(guesses / self.factors[empty])
