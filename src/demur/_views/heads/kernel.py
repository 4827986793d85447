"""The kernel head: ridge regression on centred one-hot labels, with a Matern 3/2 kernel.

Its scores estimate p(class | view) - p(class), and fade to zero away from the training rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from demur._core.arrays import Floats, Ints, Matrix, dense, squared_norms, stored_values
from demur._core.splits import balanced_sample
from demur._views.heads.ridge import exact_ridge, landmark_ridge
from demur._views.heads.scaling import Scaling, candidate_scalings, half_whitened
from demur._views.heads.sharpness import single_view_loss

MAX_EXACT_ROWS = 4000
LANDMARKS = 2000
_SELECTION_ROWS = 800
_RIDGES = (0.01, 0.06, 0.3, 2.0)
_BLOCK_ROWS = 64  # whose distances stay in the processor's cache through all passes
_FEW_LANDMARKS = 100  # with which float64 costs nothing, and no row's batch shows in its rounding
# In kernel widths. Far beyond the kernel's reach, and small enough to square in float32.
_FARTHEST = 1e6


@dataclass(frozen=True)
class KernelBasis:
    """Landmarks, stored so that one product with `points` gives squared distances in widths."""

    scaling: Scaling
    width: float
    landmarks: Matrix  # (columns + 2, landmarks): -2 z, then 1, then |z|^2

    @classmethod
    def fit(cls, scaling: Scaling, x: Matrix) -> "KernelBasis":
        points = scaling.apply(x)
        sample = points[:: 1 + points.shape[0] // 300]
        norms = squared_norms(sample)
        squared = norms[:, None] + norms - 2 * dense(sample @ sample.T)
        apart = squared[squared > 1e-12 * (norms[:, None] + norms)]
        width = float(np.sqrt(np.median(apart))) / 2 if apart.size else 1.0
        points = _in_widths(points, width)
        stored = _extended(-2 * points, np.ones(x.shape[0]), squared_norms(points)).T
        return cls(scaling, width, stored.tocsr() if sparse.issparse(x) else stored.copy())

    def points(self, x: Matrix) -> Matrix:
        points = self.scaling.apply(x)
        if sparse.issparse(points):
            points = _in_widths(points, self.width)
            return _extended(points, squared_norms(points), np.ones(x.shape[0]))
        extended = np.ones((len(points), points.shape[1] + 2), dtype=np.float32)
        inner = extended[:, :-2]
        with np.errstate(over="ignore"):
            np.divide(points, self.width, out=inner, casting="same_kind")
            extended[:, -2] = squared_norms(inner)
        if not extended[:, -2].max() < _FARTHEST**2:
            extended[:, -2] = squared_norms(inner.clip(-_FARTHEST, _FARTHEST, out=inner))
        return extended

    def kernel(self, points: Matrix) -> Floats:
        return _matern(dense(points @ self.landmarks))

    def gram(self) -> Floats:
        # In float64, since float32 distances between far-out rows can break the factorisation.
        points = self.landmarks[:-2].T.astype(float) / 2
        norms, ones = squared_norms(points), np.ones(points.shape[0])
        squared = _extended(points, norms, ones) @ _extended(-2 * points, ones, norms).T
        return _matern(dense(squared).astype(np.float32))


def _extended(x: Matrix, *columns: Floats) -> Matrix:
    extra = np.column_stack(columns).astype(x.dtype)
    return (
        sparse.hstack([x, sparse.csr_array(extra)], "csr")
        if sparse.issparse(x)
        else np.hstack([x, extra])
    )


def _in_widths(points: Matrix, width: float) -> Matrix:
    points = points / width
    values = stored_values(points)
    np.clip(values, -_FARTHEST, _FARTHEST, out=values)
    return points.astype(np.float32)


def _matern(squared: Floats) -> Floats:
    """Return (1 + d) / exp(d), overwriting the squared distances."""
    # The cap keeps the result clear of subnormal numbers, which are many times slower.
    distance = np.sqrt(squared.clip(0, 1600, out=squared), out=squared)
    growth = np.exp(distance)
    distance += 1
    return np.asarray(np.divide(distance, growth, out=distance))


@dataclass(frozen=True)
class KernelHead:
    basis: KernelBasis
    coefficients: Floats
    columns: Ints | None = None  # that it reads, if not all

    def scores(self, x: Matrix) -> Floats:
        x = x if self.columns is None else dense(x[:, self.columns])
        points, scores = self.basis.points(x), np.empty((x.shape[0], self.coefficients.shape[1]))
        if len(self.coefficients) <= _FEW_LANDMARKS:
            points = points.astype(float)
        for start in range(0, len(scores), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            scores[rows] = self.basis.kernel(points[rows]) @ self.coefficients
        return scores


def kernel_ridge(basis: KernelBasis, targets: Floats, ridge: float) -> KernelHead:
    """Return the head on a basis of all its rows, with no held-out scores."""
    system = basis.gram() + np.float32(ridge) * np.eye(len(targets), dtype=np.float32)
    factor = linalg.cho_factor(system, check_finite=False)
    return KernelHead(basis, linalg.cho_solve(factor, targets.astype(np.float32)))


def fit_kernel_head(
    x: Matrix, y: Ints, prior: Floats, groups: Ints, scored: Ints, rng: np.random.Generator
) -> tuple[KernelHead, Floats]:
    """Return the head, and its leave-one-group-out scores for the sorted rows `scored`."""
    targets = np.eye(len(prior))[y]
    targets -= targets.mean(axis=0)
    sample = balanced_sample(y, _SELECTION_ROWS, rng)
    scaling, ridge = _select(x[sample], y[sample], len(prior), groups[sample])
    if len(y) <= MAX_EXACT_ROWS:
        basis = KernelBasis.fit(scaling, x)
        coefficients, held_out = exact_ridge(basis.gram(), targets, groups, ridge)
        held_out = held_out[scored]
    else:
        basis = KernelBasis.fit(scaling, x[balanced_sample(y, LANDMARKS, rng)])
        coefficients, held_out = landmark_ridge(
            lambda rows: basis.kernel(basis.points(x[rows])),
            basis.gram(),
            targets,
            groups,
            ridge,
            scored,
        )
    return KernelHead(basis, np.ascontiguousarray(coefficients, dtype=np.float32)), held_out


def _select(x: Matrix, y: Ints, n_classes: int, groups: Ints) -> tuple[Scaling, float]:
    """Choose the scaling, then the ridge, by held-out log loss."""
    prior = (np.bincount(y, minlength=n_classes) + 1e-3) / len(y)
    targets = np.eye(n_classes)[y] - prior

    def loss(scaling: Scaling, ridge: float) -> float:
        held_out = exact_ridge(KernelBasis.fit(scaling, x).gram(), targets, groups, ridge)[1]
        return single_view_loss(held_out, y, prior)

    def tried(scalings: list[Scaling]) -> list[tuple[float, Scaling]]:
        return [(loss(scaling, _RIDGES[0]), scaling) for scaling in scalings]

    def best(options: list[tuple[float, Scaling]]) -> tuple[float, Scaling]:
        return min(options, key=lambda pair: pair[0])

    plain = best(tried(candidate_scalings(x)))
    least, scaling = best([plain, *tried(half_whitened(plain[1], x))])
    ridge = _RIDGES[0]
    for larger in _RIDGES[1:]:
        if (current := loss(scaling, larger)) >= least:
            break
        least, ridge = current, larger
    return scaling, ridge
