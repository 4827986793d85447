"""One view's frame or array as a matrix of numbers."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from demur._core.arrays import Floats, Labels, Matrix, dense
from demur._core.categories import Categories, EmptyColumn, kind_of_column
from demur._core.checks import RowError
from demur._core.frames import (
    cells_of,
    column_names,
    is_categorical,
    is_frame,
    non_numeric_columns,
    numbers_of,
    take_columns,
)
from demur._core.spelling import MISSING_NUMBERS, as_text, folded, is_missing

_WORDS_FOR_NUMBERS = dict.fromkeys(MISSING_NUMBERS, np.nan) | {"true": 1.0, "false": 0.0}


def find_categories(part: Any, view: str) -> dict[int, Categories]:
    """Return the categories of each column of text. One of other text has none."""
    found = {}
    for column in non_numeric_columns(part):
        cells = cells_of(part, column)
        if any(isinstance(cell, Mapping | list | set) for cell in cells):
            continue  # no text either: reading it as numbers says so
        kind = kind_of_column(counts := Counter(map(as_text, cells)), is_categorical(part, column))
        if kind is None and "none" in map(folded, counts):
            warnings.warn(
                f"In the column {_label(part, column)!r} of numbers, the word None is taken as "
                "empty. If it means zero, write 0.",
                stacklevel=2,
            )
        if isinstance(kind, str):
            kind = Categories([])
        if kind is not None:
            found[column] = kind
    return found


def is_column_of_text(X: Any) -> bool:
    if not (isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1):
        return False
    return isinstance(next((cell for cell in X if not _is_gap(cell)), None), str)


def _is_gap(cell: Any) -> bool:
    return np.isscalar(cell) | (cell is None) and is_missing(cell)


def as_matrix(part: Any, view: str, categories: Mapping[int, Categories]) -> Matrix:
    if type(part) is np.ndarray and part.dtype in (np.float64, np.float32) and not categories:
        return part
    if special := sorted({*non_numeric_columns(part), *categories}):
        return _mixed(part, view, special, categories)
    try:
        matrix = check_array(
            numbers_of(part) if is_frame(part) else part,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
        )
    except ValueError as error:
        raise ValueError(f"view {view!r}: {error}") from error
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix, copy=not matrix.has_canonical_format)
        matrix.sum_duplicates()
    return matrix


def _mixed(
    part: Any, view: str, special: list[int], categories: Mapping[int, Categories]
) -> Floats:
    part = dense(part) if sparse.issparse(part) else part
    if not part.shape[0]:
        raise ValueError(f"view {view!r} has no rows.")
    matrix = np.zeros(part.shape)
    if len(plain := np.setdiff1d(np.arange(part.shape[1]), special)):
        matrix[:, plain] = as_matrix(take_columns(part, plain), view, {})
    for column in special:
        place = f"view {view!r}, column {_label(part, column)!r}"
        if isinstance(categories.get(column), EmptyColumn):
            matrix[:, column] = np.nan
        elif column not in categories:
            matrix[:, column] = _numbers(cells_of(part, column), place)
        else:
            matrix[:, column] = categories[column].codes(cells_of(part, column), place)
    return matrix


def _numbers(cells: Labels, place: str) -> Floats:
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            cell = _WORDS_FOR_NUMBERS.get(folded(cell), cell)
        try:
            values[row] = np.nan if is_missing(cell) else float(cell)
        except ValueError:
            cause = f'"{str(cell)[:40]}" is not a number. Use NaN for a missing reading.'
            raise RowError(place, row, cause) from None
    return values


def _label(part: Any, column: int) -> str | int:
    names = column_names(part)
    return names[column] if names else column
