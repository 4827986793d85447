"""The feature scalings that the kernel head chooses among."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from demur._core.arrays import Floats, Matrix, column_moments, scaled, squared_norms, stored_values

_DAMPED_DIRECTIONS = 64


@dataclass(frozen=True)
class Scaling:
    root: bool
    unit_length: bool
    centre: Floats | None = None
    factors: Floats | None = None
    damped: Floats | None = None  # (columns, directions), each scaled by how much it is damped

    def apply(self, x: Matrix) -> Matrix:
        x = self.undamped(x)
        return x if self.damped is None else x - (x @ self.damped) @ self.damped.T

    def undamped(self, x: Matrix) -> Matrix:
        if self.root and sparse.issparse(x):
            x = abs(x).sqrt().multiply(x.sign())
        elif self.root:
            size = np.abs(x)
            x = np.copysign(np.sqrt(size, out=size), x, out=size)
        if self.unit_length:
            x = scaled(x, 1 / np.sqrt(np.maximum(squared_norms(x), 1e-300))[:, None])
        if self.centre is None:
            x = x if self.factors is None else scaled(x, self.factors)
        else:
            x = x - self.centre
            x *= self.factors
        return x


def candidate_scalings(x: Matrix, most: int = 6) -> list[Scaling]:
    """Return standard, raw and unit-length scalings, with and without a square root."""
    candidates = []
    for root in (False, True) if stored_values(x).min(initial=0) >= 0 else (False,):
        for standard, unit_length in ((True, False), (False, False), (False, True)):
            bare = Scaling(root, unit_length)
            mean, deviation, _ = column_moments(bare.apply(x))
            if standard:
                factors = np.divide(1, deviation, out=np.zeros_like(mean), where=deviation > 0)
            else:
                factors = (deviation > 0) / (deviation.max() or 1)
            # Distances ignore the centre. It is removed only to keep float32 accurate.
            centre = None if sparse.issparse(x) else mean
            candidates.append(replace(bare, centre=centre, factors=factors))
            if len(candidates) == most:
                return candidates
    return candidates


def half_whitened(scaling: Scaling, x: Matrix) -> list[Scaling]:
    """Return the scaling with its dominant directions damped, if the view allows it."""
    if sparse.issparse(x) or min(x.shape) < 2:
        return []
    points = scaling.apply(x)
    rank = min(_DAMPED_DIRECTIONS, *x.shape)
    _, singular, directions = randomized_svd(points, rank, n_iter=2, random_state=0)
    level = max(squared_norms(points).sum() / x.shape[1], singular[-1] ** 2)
    if level == 0:
        return []
    kept = (1 + singular**2 / level) ** -0.25
    return [replace(scaling, damped=np.ascontiguousarray(directions.T * np.sqrt(1 - kept)))]
