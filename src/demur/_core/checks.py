"""Checks of arguments that several estimators share."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.frames import index_of, paired, plain_column
from demur._core.spelling import is_missing


class RowError(ValueError):
    """Keeps the row apart from the message, for callers that count rows differently."""

    def __init__(self, place: str, row: int, cause: str) -> None:
        super().__init__(place, row, cause)
        self.place = place
        self.row = row
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.place}, row {self.row}: {self.cause}"


def as_array(values: Any) -> np.ndarray[Any, Any]:
    """Return a NumPy array, also for a tensor that is on a GPU or carries a gradient."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if "bfloat16" in str(values.dtype):
            values = values.float()
    return np.asarray(values)


def check_scores(score: ArrayLike) -> Floats:
    values = as_array(score).astype(float, copy=False)
    if values.ndim != 1:
        raise ValueError(f"Give one score per row, not an array of shape {values.shape}.")
    if np.isnan(values).any():
        raise ValueError(f"The score of row {np.isnan(values).argmax()} is NaN.")
    return values


def check_outcomes(score: ArrayLike, correct: ArrayLike) -> tuple[Floats, Mask]:
    values = check_scores(score)
    hits = as_array(paired(correct, index_of(score), "`correct`"))
    if hits.shape != values.shape:
        raise ValueError(f"There are {len(values)} scores, but `correct` has shape {hits.shape}.")
    if not len(values):
        raise ValueError("There are no rows: `score` and `correct` are empty.")
    if hits.dtype != bool and not (valid := (hits == 0) | (hits == 1)).all():
        row = valid.argmin()
        raise ValueError(f"`correct` must be True or False, but row {row} is {hits[row]}.")
    return values, hits.astype(bool, copy=False)


def check_column(name: str, values: ArrayLike, n_rows: int) -> Labels:
    """Return one value per row, none of them missing."""
    column = as_labels(values)
    if column.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} needs one value for each of {n_rows} rows, not {column.shape}.")
    column = column.ravel()
    if column.dtype.kind in "fOMm":
        cells = column.tolist()
        for row, value in enumerate(cells):
            if is_missing(value):
                raise ValueError(f"{name} is missing in row {row}. Leave out rows that lack it.")
        if column.dtype == object and all(isinstance(value, Real | np.bool_) for value in cells):
            return np.array(cells)
    return column


def as_labels(values: Any) -> Labels:
    """Like `as_array`, except that a gap among text stays a gap, and does not become "nan"."""
    values = plain_column(values)
    if np.ma.is_masked(values):
        return np.asarray(np.where(values.mask, np.array(None), values.data))
    column = as_array(values)
    if column.dtype.kind in "US" and isinstance(values, list | tuple):
        cells = np.array(values, dtype=object)
        if any(map(is_missing, cells.ravel())):
            return cells
    return column.astype(str) if column.dtype.kind == "S" else column


def encode_groups(groups: ArrayLike | None, n_rows: int) -> Ints | None:
    if groups is None:
        return None
    column = check_column("groups", groups, n_rows)
    sortable = column.astype(str) if column.dtype == object else column
    return np.unique(sortable, return_inverse=True)[1]


def listed(values: Collection[object], most: int = 8) -> str:
    shown = ", ".join(repr(value) for value in list(values)[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"
