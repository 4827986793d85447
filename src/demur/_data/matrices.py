"""From what users pass as X to one matrix of numbers for each view. A category becomes its code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Labels, Matrix, dense
from demur._core.checks import RowError, as_array, listed
from demur._core.frames import (
    cells_of,
    column_names,
    header_of,
    is_categorical,
    is_frame,
    non_numeric_columns,
    numbers_of,
    take_columns,
)
from demur._core.spelling import MISSING_NUMBERS, as_text, folded, is_missing
from demur._data.categories import Categories, EmptyColumn, kind_of_column, note_none_as_gap

_WORDS_FOR_NUMBERS = dict.fromkeys(MISSING_NUMBERS, np.nan) | {"true": 1.0, "false": 0.0}


def find_categories(part: Any, view: str) -> dict[int, Categories]:
    """Return the categories of each column of text. One of other text has none."""
    by_column = {}
    for column in non_numeric_columns(part):
        cells = cells_of(part, column)
        if any(isinstance(cell, Mapping | list | set) for cell in cells):
            continue  # no text either: reading it as numbers says so
        counts = Counter(map(as_text, cells))
        kind = kind_of_column(counts, is_categorical(part, column))
        if kind is None:
            note_none_as_gap(counts, _label(part, column))
        if isinstance(kind, str):
            kind = Categories([])
        if kind is not None:
            by_column[column] = kind
    return by_column


def is_column_of_text(X: Any) -> bool:
    if not (isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1):
        return False
    return isinstance(next((cell for cell in X if not _is_gap(cell)), None), str)


def _is_gap(cell: Any) -> bool:
    return np.isscalar(cell) | (cell is None) and is_missing(cell)


def as_matrix(part: Any, view: str, categories: Mapping[int, Categories]) -> Matrix:
    from sklearn.utils import check_array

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
    plain = np.setdiff1d(np.arange(part.shape[1]), special)
    if len(plain):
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


def in_counting_order(table: Any) -> Any:
    """Return a frame with the default column labels 0, 1, ... with its columns in that order."""
    header = header_of(table)
    if header and set(header) == set(range(len(header))):
        return take_columns(table, np.argsort(header))
    return table


def view_names(views: Mapping[Any, Any]) -> list[str]:
    names = [str(name) for name in views]
    if len(set(names)) < len(names):
        raise ValueError(f"Two views have the same name: {listed(names)}.")
    return names


def separate_views(X: Any) -> dict[str, Any] | None:
    """Return X's views by name, or None if X is one table."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        if not X:
            raise ValueError("X is an empty dict: there is no view.")
        return dict(zip(view_names(X), X.values(), strict=True))
    if isinstance(X, list | tuple) and any(_is_2d(part) for part in X[:64]):
        return {f"view{position}": part for position, part in enumerate(X)}
    return None


def _is_2d(part: Any) -> bool:
    if isinstance(part, list | tuple):
        return len(part) > 0 and np.ndim(part[0]) > 0
    return len(getattr(part, "shape", ())) > 1


def as_table(X: Any, view: str | None = None) -> Any:
    from sklearn.utils import check_array

    if (type(X) is np.ndarray and X.ndim == 2 and X.size) or is_frame(X):
        return X
    if getattr(X, "ndim", 2) > 2 and view is None:
        raise ValueError(
            f"X has {X.ndim} dimensions. Pass a list or dict of views: each a 2-D array, or a "
            'signal of shape (rows, channels, samples), as in {"acc": X}.'
        )
    if is_column_of_text(X):
        return X.to_frame() if hasattr(X, "to_frame") else np.array(X, dtype=object)[:, None]
    X = as_array(X) if hasattr(X, "detach") else X
    try:
        if isinstance(X, list | tuple):
            X = np.array(X, dtype=object) if len(X) and np.asarray(X).dtype.kind in "US" else X
        return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    except ValueError as error:
        if view is None:
            raise
        raise ValueError(f"view {view!r}: {error}") from error


def positions_of(name: str, key: Any, header: list[str] | None, width: int) -> Ints:
    if isinstance(key, slice) and isinstance(key.start or key.stop, str):
        raise ValueError(f"view {name!r}: give its column names as a list, not as a slice.")
    if not isinstance(key, slice):
        key = [key] if np.isscalar(key) else list(key)
        # A whole number is a position, unless it can only be a name.
        is_name = (
            isinstance(column, str) or (header and (column % 1 or column >= width))
            for column in key
        )
        if any(is_name):
            return find_columns({name: [str(column) for column in key]}, header or [])[0]
    try:
        positions = np.arange(width)[key]
    except IndexError as error:
        raise ValueError(f"view {name!r}: unknown column, as X has {width}: {error}.") from error
    if not len(positions):
        raise ValueError(f"view {name!r} has no columns.")
    return np.asarray(positions)


def find_columns(views: Mapping[str, Sequence[str]], header: list[str]) -> list[Ints]:
    counts = Counter(header)
    position = {column: i for i, column in enumerate(header)}
    for name, wanted in views.items():
        if unknown := [column for column in wanted if column not in counts]:
            known = f"its columns are {listed(header)}" if header else "it has no column names"
            raise ValueError(f"view {name!r}: X has no column {listed(unknown)}; {known}.")
        if repeated := [column for column in wanted if counts[column] > 1]:
            raise ValueError(f"view {name!r}: X has more than one column {repeated[0]!r}.")
    return [np.array([position[column] for column in wanted]) for wanted in views.values()]
