"""The kernel head: ridge regression on centred one-hot labels, with a Matern 3/2 kernel.

Its scores estimate p(class | view) - p(class), and fade to zero away from the training rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TypeVar

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.extmath import safe_sparse_dot

from demur._core.arrays import Floats, Ints, Matrix, dense, row_blocks, squared_norms, stored_values
from demur._core.caches import WithoutCaches
from demur._core.splits import balanced_sample
from demur._views.heads.ridge import exact_ridge, landmark_ridge
from demur._views.heads.scaling import Scaling, candidate_scalings, half_whitened
from demur._views.heads.sharpness import calibrated, single_view_loss

Head = TypeVar("Head")
_SIZES = (105, 140, 200, 280, 400, 560, 800)
_LEAST_SAVING = 3  # times fewer landmarks
_TOLERANCE = 0.005  # Kullback-Leibler, between held-out class probabilities
_MOST_VIEWS = 6
MAX_EXACT_ROWS = 4000
LANDMARKS = 2000
_FEWEST_TO_THIN = 1000  # held-out rows
_SELECTION_ROWS = 800
_RIDGES = (0.01, 0.06, 0.3, 2.0)
# of a block
_FEWEST_ROWS = 64
_SPARSE_ROWS = 500
_BLOCK_CELLS = 200_000  # distances that stay in the processor's cache through all passes
_FEW_LANDMARKS = 100  # with which float64 costs nothing, and no row's batch shows in its rounding
# In kernel widths. Far beyond the kernel's reach, and small enough to square in float32.
_FARTHEST = 1e6


def _pivots(gram: Floats, weights: Floats, most: int, rng: np.random.Generator) -> Iterator[int]:
    """Randomly pivoted Cholesky: draw rows by weight, and by what is still unexplained."""
    factor = np.empty((most, len(gram)), gram.dtype)
    unexplained = np.ones(len(gram))
    for step in range(most):
        chances = np.cumsum(np.maximum(unexplained, 0) * weights)
        if not chances[-1] > 0:
            return
        pivot = int(np.searchsorted(chances, rng.random() * chances[-1]))
        yield pivot
        column = gram[pivot] - factor[:step, pivot] @ factor[:step]
        factor[step] = column / np.sqrt(max(column[pivot], 1e-5))
        unexplained -= factor[step] ** 2
        unexplained[pivot] = 0


def tolerance_among(n_views: int) -> float:
    """Return how far one head may stray. Among several views, such errors tend to cancel."""
    return _TOLERANCE * min(n_views, _MOST_VIEWS)


def first_close_head(
    gram: Floats,
    weights: Floats,
    fit_on: Callable[[Ints], tuple[Head, float]],
    rng: np.random.Generator,
) -> Head | None:
    """Try ever more landmarks. `fit_on` also says how far its head strays, in tolerances."""
    sizes = [size for size in _SIZES if _LEAST_SAVING * size <= len(gram)]
    order = _pivots(gram, weights, max(sizes, default=0), rng)
    kept = list[int]()
    needed = 0.0
    for size in (size for size in sizes if size >= needed):
        kept = [*kept, *islice(order, size - len(kept))]
        if not kept:
            break
        head, excess = fit_on(np.sort(kept))
        if excess <= 1:
            return head
        needed = size * excess**0.7  # it seldom falls faster
    return None


@dataclass(frozen=True)
class KernelBasis(WithoutCaches):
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

    @cached_property
    def _damped(self) -> Floats | None:
        return None if self.scaling.damped is None else self.scaling.damped.astype(np.float32)

    def points(self, x: Matrix) -> Matrix:
        points = self.scaling.undamped(x)
        if not isinstance(points, np.ndarray):
            points = _in_widths(points, self.width)
            return _extended(points, squared_norms(points), np.ones(x.shape[0]))
        extended = np.empty((len(points), points.shape[1] + 2), dtype=np.float32)
        inner = extended[:, :-2]
        extended[:, -1] = 1
        farthest = _FARTHEST * self.width
        if not max(points.max(), -points.min()) < farthest:
            points = points.clip(-farthest, farthest)
        np.multiply(points, 1 / self.width, out=inner, casting="same_kind")
        damped = self._damped
        if damped is not None:
            inner -= (inner @ damped) @ damped.T
        np.vecdot(inner, inner, out=extended[:, -2])
        return extended

    def kernel(self, points: Matrix) -> Floats:
        return _matern(_dense_product(points, self.landmarks))

    def gram(self) -> Floats:
        # In float64, since float32 distances between far-out rows can break the factorisation.
        points = self.landmarks[:-2].T.astype(float) / 2
        norms = squared_norms(points)
        ones = np.ones(points.shape[0])
        left = _extended(points, norms, ones)
        right = _extended(-2 * points, ones, norms).T
        return _matern(_dense_product(left, right).astype(np.float32))


def _dense_product(left: Matrix, right: Matrix) -> Floats:
    if not sparse.issparse(left):
        return np.asarray(left @ right)
    # Nearly no distance is zero, and to build a sparse product first takes several times as long.
    right = right.astype(left.dtype, copy=False)
    return np.asarray(safe_sparse_dot(left, right, dense_output=True))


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
        scores = np.empty((x.shape[0], self.coefficients.shape[1]))
        is_dense = isinstance(x, np.ndarray)
        n_landmarks = len(self.coefficients)
        size = _BLOCK_CELLS // (n_landmarks + x.shape[1]) if is_dense else _SPARSE_ROWS
        for rows in row_blocks(len(scores), max(size, _FEWEST_ROWS)):
            points = self.basis.points(x[rows])
            points = points.astype(float) if n_landmarks <= _FEW_LANDMARKS else points
            scores[rows] = self.basis.kernel(points) @ self.coefficients
        return scores


def kernel_ridge(basis: KernelBasis, targets: Floats, ridge: float) -> KernelHead:
    """Return the head on a basis of all its rows, with no held-out scores."""
    system = basis.gram() + np.float32(ridge) * np.eye(len(targets), dtype=np.float32)
    factor = linalg.cho_factor(system, check_finite=False)
    return KernelHead(basis, linalg.cho_solve(factor, targets.astype(np.float32)))


def fit_kernel_head(
    x: Matrix,
    y: Ints,
    prior: Floats,
    groups: Ints,
    scored: Ints,
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[KernelHead, Floats]:
    """Return the head, and its leave-one-group-out scores for the sorted rows `scored`."""
    targets = np.eye(len(prior))[y]
    targets -= targets.mean(axis=0)
    sample = balanced_sample(y, _SELECTION_ROWS, rng)
    scaling, ridge = _select(x[sample], y[sample], len(prior), groups[sample])
    is_exact = len(y) <= MAX_EXACT_ROWS
    rows = np.arange(len(y)) if is_exact else balanced_sample(y, LANDMARKS, rng)
    basis = KernelBasis.fit(scaling, x if is_exact else x[rows])
    gram = basis.gram()

    def fit_on(kept: Ints | slice, judged: Ints) -> tuple[KernelHead, Floats]:
        subset = replace(basis, landmarks=basis.landmarks[:, kept].copy())
        columns = gram[:, kept]

        def kernel_rows(at: Ints) -> Floats:
            return columns[at] if is_exact else subset.kernel(subset.points(x[at]))

        fitted = landmark_ridge(kernel_rows, columns[kept], targets, groups, ridge, judged)
        return KernelHead(subset, np.ascontiguousarray(fitted[0], np.float32)), fitted[1]

    if is_exact:
        coefficients, held_out = exact_ridge(gram, targets, groups, ridge)
        head = KernelHead(basis, np.ascontiguousarray(coefficients, np.float32))
        held_out = held_out[scored]
    else:
        head, held_out = fit_on(slice(None), scored)
    if len(scored) < _FEWEST_TO_THIN:
        return head, held_out
    # A landmark's own held-out score is distorted, so the rows that judge are never landmarks.
    rng = rng.spawn(1)[0]
    judges = np.sort(rng.permutation(len(scored))[: len(scored) // 5])
    logs_of = calibrated(held_out, y[scored], prior)
    whole = logs_of(held_out[judges])

    def tried(kept: Ints) -> tuple[KernelHead, float]:
        smaller, scores = fit_on(kept, scored[judges])
        return smaller, (np.exp(whole) * (whole - logs_of(scores))).sum(axis=1).mean() / tolerance

    # Rows with large coefficients are those that the others do not explain.
    weights = squared_norms(head.coefficients.astype(float)) * ~np.isin(rows, scored[judges])
    return first_close_head(gram, weights, tried, rng) or head, held_out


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
        current = loss(scaling, larger)
        if current >= least:
            break
        least = current
        ridge = larger
    return scaling, ridge
