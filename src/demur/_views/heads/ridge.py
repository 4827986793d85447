"""Kernel ridge regression, with leave-one-group-out predictions in closed form."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from demur._core.arrays import Floats, Ints, members, squared_norms

_BLOCK_ROWS = 2048


def exact_ridge(gram: Floats, targets: Floats, groups: Ints, ridge: float) -> tuple[Floats, Floats]:
    """Return the coefficients, and each row's prediction from the other groups' rows."""
    system = gram.copy()
    system.flat[:: len(system) + 1] += ridge
    factor = linalg.cholesky(system.T, overwrite_a=True, check_finite=False)
    (invert,) = linalg.get_lapack_funcs(("trtri",), (factor,))
    root = invert(factor, overwrite_c=True)[0]  # the system's inverse is root @ root.T
    coefficients = root @ (root.T @ targets.astype(root.dtype))
    residuals = coefficients / squared_norms(root)[:, None]
    for rows in _larger_groups(groups):
        block = root[rows].astype(float)
        residuals[rows] = np.linalg.solve(block @ block.T, coefficients[rows])
    return coefficients, targets - residuals


def landmark_ridge(
    kernel_rows: Callable[[Ints], Floats],
    landmark_gram: Floats,
    targets: Floats,
    groups: Ints,
    ridge: float,
    scored: Ints,
) -> tuple[Floats, Floats]:
    """Like `exact_ridge`, on a basis of landmarks (Nystrom), in time linear in the rows.

    Held-out predictions are made for the sorted rows `scored` alone.
    """

    def normal_equations(rows: Ints) -> tuple[Floats, Floats]:
        left = np.zeros(landmark_gram.shape)
        right = np.zeros((len(landmark_gram), n_targets))
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            kernel = kernel_rows(block).astype(float)
            left += kernel.T @ kernel
            right += kernel.T @ targets[block]
        return left, right

    n_targets = targets.shape[1]
    system, moments = normal_equations(np.arange(len(targets)))
    # The jitter covers float32 rounding in the kernel, and keeps coefficients moderate.
    system += ridge * (landmark_gram + 1e-2 * np.eye(len(system)))
    factor = linalg.cholesky(system, lower=True)
    coefficients = linalg.cho_solve((factor, True), moments)

    held_out = np.zeros(targets.shape)
    wanted = np.flatnonzero(np.isin(groups, groups[scored]))
    small: list[Ints] = []
    for rows in (wanted[positions] for positions in members(groups[wanted])):
        if len(rows) <= len(system):
            small.append(rows)
            continue
        # A group larger than the basis is cheaper to subtract from the normal equations.
        left, right = normal_equations(rows)
        rows = np.intersect1d(rows, scored)
        held_out[rows] = kernel_rows(rows) @ np.linalg.solve(system - left, moments - right)
    ends = np.cumsum([len(rows) for rows in small], dtype=int)
    for batch in members(ends // _BLOCK_ROWS) if small else []:
        rows = np.concatenate([small[position] for position in batch])
        kernel = kernel_rows(rows).astype(float)
        whitened = linalg.solve_triangular(factor, kernel.T, lower=True, check_finite=False).T
        residuals = targets[rows] - kernel @ coefficients
        leverage = squared_norms(whitened)
        held_out[rows] = targets[rows] - residuals / (1 - leverage)[:, None]
        for group in _larger_groups(groups[rows]):
            complement = np.eye(len(group)) - whitened[group] @ whitened[group].T
            held_out[rows[group]] = targets[rows[group]] - np.linalg.solve(
                complement, residuals[group]
            )
    return coefficients, held_out[scored]


def _larger_groups(groups: Ints) -> list[Ints]:
    """Return the rows of each group that has several."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(sizes[numbers] > 1)
    return [shared[group] for group in members(numbers[shared])] if len(shared) else []
