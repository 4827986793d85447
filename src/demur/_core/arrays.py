"""Array types, and the few operations that must read dense and sparse views alike."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Counts: TypeAlias = NDArray[Any]  # whole, or weighted
Labels: TypeAlias = NDArray[Any]  # of whatever type the user gave
Matrix: TypeAlias = Any  # a 2-D ndarray or a CSR array, for which SciPy has no annotations

# Relative differences that a chain of floating-point operations can leave behind.
_ROUNDING_32 = 3e-7
_ROUNDING_64 = 1e-12
_TINY = 1e-300


def dense(x: Matrix) -> Floats:
    return x if type(x) is np.ndarray else np.asarray(x.toarray() if sparse.issparse(x) else x)


def stacked_rows(parts: Sequence[Matrix]) -> Matrix:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def side_by_side(views: Sequence[Matrix]) -> Matrix:
    """Return views as one table for scikit-learn, which is sparse if any of them is."""
    if not any(map(sparse.issparse, views)):
        return np.hstack(views)
    table = sparse.hstack(list(map(sparse.csr_matrix, views)), "csr")
    # Built anew, so that it gets the 32-bit indices that several solvers take.
    return sparse.csr_matrix((table.data, table.indices, table.indptr), shape=table.shape)


def stored_values(x: Matrix) -> Floats:
    return x if type(x) is np.ndarray else np.asarray(x.data if sparse.issparse(x) else x)


def compact(x: Matrix) -> Matrix:
    """Return the matrix in float32, if that loses nothing."""
    with np.errstate(over="ignore"):
        short = x.astype(np.float32)
    return short if np.array_equal(stored_values(short), stored_values(x), equal_nan=True) else x


def count_by_row(x: Matrix, test: Callable[[Floats], Mask]) -> Ints:
    """Count each row's cells that pass a test, which zero must fail."""
    if sparse.issparse(x):
        return np.asarray(np.diff(np.searchsorted(np.flatnonzero(test(x.data)), x.indptr)))
    return np.asarray(np.count_nonzero(test(x), axis=1))


def squared_norms(x: Matrix) -> Floats:
    if not isinstance(x, np.ndarray):
        return np.asarray(x.multiply(x).sum(axis=1)).ravel()
    return np.asarray(np.vecdot(x, x))


def scaled(x: Matrix, factors: Floats) -> Matrix:
    """Multiply by factors that broadcast over rows or columns; sparse input stays sparse."""
    return sparse.csr_array(x.multiply(factors)) if sparse.issparse(x) else x * factors


def real_span(lowest: Floats, highest: Floats) -> Floats:
    """Return highest - lowest, or 0 where they differ by rounding alone."""
    lowest = lowest.astype(float)
    highest = highest.astype(float)
    size = np.maximum(np.abs(lowest), np.abs(highest))
    # Ends that have no digits past float32's were rounded as float32, unless they are counts.
    single = (np.frexp(lowest)[0] * 2**24 % 1 == 0) & (np.frexp(highest)[0] * 2**24 % 1 == 0)
    noise = size * np.where(single & (size < 2**20), _ROUNDING_32, _ROUNDING_64)
    return np.where(highest - lowest > noise, highest - lowest, 0.0)


def column_moments(x: Matrix) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, standard deviation and range."""
    span = real_span(dense(x.min(axis=0)).ravel(), dense(x.max(axis=0)).ravel())
    mean = np.asarray(x.mean(axis=0)).ravel()
    if sparse.issparse(x):
        variance = np.asarray(x.multiply(x).mean(axis=0)).ravel() - mean**2
    else:
        variance = x.var(axis=0)
    # Rounding leaves a constant column a tiny variance, which must not be scaled up.
    return mean, np.sqrt(np.maximum(variance, 0)) * (span > 0), span


def members(groups: Ints) -> list[Ints]:
    """Return the row numbers of each group."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def row_blocks(n_rows: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]


def as_slice(rows: Ints) -> Ints | slice:
    """Return consecutive rows as a slice, which takes them without a copy."""
    follow = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
    return slice(rows[0], rows[-1] + 1) if follow else rows


def alike_rows(patterns: Mask) -> list[Ints]:
    """Return the row numbers of each distinct row of a boolean matrix."""
    if not len(patterns):
        return []
    if len(patterns) == 1 or (patterns == patterns[0]).all():
        return [np.arange(len(patterns))]
    packed = np.ascontiguousarray(np.packbits(patterns, axis=1))
    return members(np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1])


def padded(parts: Sequence[Floats], fill: float = 0.0) -> Floats:
    """Stack arrays of different shapes, each filled up to the largest."""
    stack = np.full((len(parts), *np.max([part.shape for part in parts], axis=0)), fill)
    for layer, part in zip(stack, parts, strict=True):
        layer[tuple(map(slice, part.shape))] = part
    return stack


def with_rows(values: Floats, rows: Ints, others: Floats) -> Floats:
    """Return a copy in which the given rows are replaced."""
    values = values.copy("K")
    values[rows] = others
    return values


def log_sum_exp(x: Floats) -> Floats:
    """Reduce the last axis, which needs one finite entry. SciPy's version is far slower."""
    top = x.max(axis=-1)
    return np.asarray(top + np.log(np.einsum("...k->...", np.exp(x - top[..., None]))))


def log_normalised(logits: Floats) -> Floats:
    return np.asarray(logits - log_sum_exp(logits)[..., None])


def log_odds(log_weights: Floats, chosen: Ints) -> Floats:
    """Return log(chosen class / all the others), exact where the probability rounds to 1."""
    rows = np.arange(len(chosen))
    others = log_weights.copy()
    others[rows, chosen] = -np.inf
    return np.asarray(log_weights[rows, chosen] - log_sum_exp(others))


def is_constant(x: Matrix) -> bool:
    if sparse.issparse(x):
        return not real_span(dense(x.nanmin(axis=0)), dense(x.nanmax(axis=0))).any()
    return not real_span(np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)).any()


def safe_log(probabilities: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(probabilities, _TINY, dtype=float)))


def chosen_and_rest(probabilities: Floats, chosen: Ints) -> Floats:
    """Return (rows, 2): the chosen class's mass and that of the others, in one pass."""
    n_rows, n_classes = probabilities.shape
    flat = probabilities.ravel()
    starts = n_classes * np.arange(n_rows)
    # The others are added up directly: a subtraction would lose the digits that rank the row.
    cuts = np.column_stack([starts, starts + chosen, starts + chosen + 1]).ravel()
    before, _, after = np.add.reduceat(flat, np.minimum(cuts, flat.size - 1)).reshape(-1, 3).T
    rest = np.where(chosen > 0, before, 0) + np.where(chosen < n_classes - 1, after, 0)
    return np.column_stack([flat[starts + chosen], rest]).astype(float)
