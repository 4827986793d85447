"""Array types, and the few operations that must read dense and sparse views alike."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Labels: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D ndarray or a CSR array


def dense(x: Matrix) -> Floats:
    return np.asarray(x.toarray() if sparse.issparse(x) else x)


def stacked_rows(parts: Sequence[Matrix]) -> Matrix:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def stored_values(x: Matrix) -> Floats:
    return np.asarray(x.data if sparse.issparse(x) else x)


def count_by_row(x: Matrix, test: Callable[[Floats], Mask]) -> Ints:
    """Count each row's cells that pass a test, which zero must fail."""
    if sparse.issparse(x):
        return np.asarray(np.diff(np.searchsorted(np.flatnonzero(test(x.data)), x.indptr)))
    return np.asarray(np.count_nonzero(test(x), axis=1))


def squared_norms(x: Matrix) -> Floats:
    if sparse.issparse(x):
        return np.asarray(x.multiply(x).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", x, x))


def scaled(x: Matrix, factors: Floats) -> Matrix:
    """Multiply by factors that broadcast over rows or columns; sparse input stays sparse."""
    return sparse.csr_array(x.multiply(factors)) if sparse.issparse(x) else x * factors


def column_moments(x: Matrix) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean, standard deviation and range."""
    span = dense(x.max(axis=0)).ravel() - dense(x.min(axis=0)).ravel()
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


def log_sum_exp(x: Floats) -> Floats:
    """Reduce the last axis, which needs one finite entry. SciPy's version is far slower."""
    top = x.max(axis=-1)
    return np.asarray(top + np.log(np.exp(x - top[..., None]).sum(axis=-1)))


def log_normalised(logits: Floats) -> Floats:
    return np.asarray(logits - log_sum_exp(logits)[..., None])
