"""From what users pass as X to one checked matrix a view."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

from demur._core.arrays import Ints, Matrix
from demur._core.checks import as_array, listed


@dataclass(frozen=True)
class Layout:
    """The views that a model was fitted on, and how to find them again."""

    names: list[str]
    widths: list[int]
    columns: list[list[str] | None]  # by view, if it came from a data frame
    positions: list[Ints] | None = None  # by view, if X was one table
    table_width: int | None = None

    @classmethod
    def infer(cls, X: Any, views: Mapping[Any, Any] | None) -> "Layout":
        if (parts := _separate_views(X)) is not None:
            if views is not None:
                raise ValueError("`views` picks columns of one table, but X is already in views.")
            shapes = [_as_matrix(part, name).shape for name, part in parts.items()]
            columns = [column_names(part) for part in parts.values()]
            return cls(list(parts), [shape[1] for shape in shapes], columns)
        table = _as_table(X)
        header, width = column_names(table), table.shape[1]
        if views is None:
            views = {"view0": slice(None)}
        if not isinstance(views, Mapping) or not views:
            raise ValueError("`views` must be a dict from each view's name to its columns.")
        positions = [_positions(str(name), key, header, width) for name, key in views.items()]
        columns = [header and [header[i] for i in own] for own in positions]
        return cls(_names(views), [len(own) for own in positions], columns, positions, width)

    def extract(self, X: Any) -> list[Matrix]:
        """Return the views of X. One that is given as None comes back as NaN."""
        parts = _separate_views(X)
        if parts is None:
            parts = self._cut(_as_table(X))
        elif not isinstance(X, Mapping):
            if len(parts) != len(self.names):
                raise ValueError(f"X has {len(parts)} views, but the model has {self._expected}.")
            parts = dict(zip(self.names, parts.values(), strict=True))
        elif strays := set(parts) ^ set(self.names):
            raise ValueError(
                f"View {min(strays)!r} is in only one of X and the model, which has "
                f"{self._expected}. Pass None for a view that is missing."
            )
        found = {
            name: _matched(parts[name], name, width, columns)
            for name, width, columns in zip(self.names, self.widths, self.columns, strict=True)
            if parts[name] is not None
        }
        if not found:
            raise ValueError("Every view is None, so there are no rows.")
        first, n_rows = next((name, view.shape[0]) for name, view in found.items())
        for name, view in found.items():
            if view.shape[0] != n_rows:
                raise ValueError(
                    f"view {name!r} has {view.shape[0]} rows, but view {first!r} has {n_rows}. "
                    "Views must be of equal length: fill a missing row with NaN."
                )
        return [
            found.get(name, np.broadcast_to(np.nan, (n_rows, width)))
            for name, width in zip(self.names, self.widths, strict=True)
        ]

    @property
    def _expected(self) -> str:
        return f"{len(self.names)}: {listed(self.names)}"

    def _cut(self, table: Any) -> dict[str, Any]:
        named = [name for columns in self.columns for name in columns or []]
        unambiguous = self.positions is not None or len(set(named)) == len(named)
        if column_names(table) and all(self.columns) and unambiguous:
            return dict.fromkeys(self.names, table)
        if self.positions is None:
            if len(self.names) > 1:
                raise ValueError(
                    f"X is one table, but the model needs its views, {self._expected}."
                )
            return {self.names[0]: table}
        if table.shape[1] != self.table_width:
            raise ValueError(
                f"X has {table.shape[1]} features, but MultiViewClassifier is expecting "
                f"{self.table_width} features as input."
            )
        return {n: _take(table, own) for n, own in zip(self.names, self.positions, strict=True)}


def column_names(table: Any) -> list[str] | None:
    names = list(getattr(table, "columns", []))
    return [str(name) for name in names] if any(isinstance(n, str) for n in names) else None


def _names(views: Mapping[Any, Any]) -> list[str]:
    names = [str(name) for name in views]
    if len(set(names)) < len(names):
        raise ValueError(f"Two views have the same name: {listed(names)}.")
    return names


def _separate_views(X: Any) -> dict[str, Any] | None:
    """Return X's views by name, or None if X is one table."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        if not X:
            raise ValueError("X is an empty dict: there is no view.")
        return dict(zip(_names(X), X.values(), strict=True))
    if isinstance(X, list | tuple) and any(_is_2d(part) for part in X[:64]):
        return {f"view{position}": part for position, part in enumerate(X)}
    return None


def _is_2d(part: Any) -> bool:
    if isinstance(part, list | tuple):
        return len(part) > 0 and np.ndim(part[0]) > 0
    return len(getattr(part, "shape", ())) > 1


def _as_table(X: Any) -> Any:
    if hasattr(X, "columns"):
        return X
    if getattr(X, "ndim", 2) > 2:
        raise ValueError(f"X has {X.ndim} dimensions. Pass its views as a list of 2-D arrays.")
    X = as_array(X) if hasattr(X, "detach") else X
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object) if len(X) and np.asarray(X).dtype.kind in "US" else X
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


def _positions(name: str, key: Any, header: list[str] | None, width: int) -> Ints:
    if isinstance(key, slice) and isinstance(key.start or key.stop, str):
        raise ValueError(f"view {name!r}: give its column names as a list, not as a slice.")
    if not isinstance(key, slice):
        key = [key] if np.isscalar(key) else list(key)
        if any(isinstance(column, str) for column in key):
            return _find(name, key, header or [])
    try:
        positions = np.arange(width)[key]
    except IndexError as error:
        raise ValueError(f"view {name!r}: unknown column, as X has {width}: {error}.") from error
    if not len(positions):
        raise ValueError(f"view {name!r} has no columns.")
    return np.asarray(positions)


def _find(name: str, wanted: Sequence[str], header: list[str]) -> Ints:
    counts = Counter(header)
    if unknown := [column for column in wanted if column not in counts]:
        known = f"its columns are {listed(header)}" if header else "it has no column names"
        raise ValueError(f"view {name!r}: X has no column {listed(unknown)}; {known}.")
    if repeated := [column for column in wanted if counts[column] > 1]:
        raise ValueError(f"view {name!r}: X has more than one column {repeated[0]!r}.")
    position = {column: i for i, column in enumerate(header)}
    return np.array([position[column] for column in wanted])


def _take(table: Any, positions: Ints) -> Any:
    if hasattr(table, "columns"):
        return _safe_indexing(table, positions.tolist(), axis=1)
    if (np.diff(positions) == 1).all():  # a slice shares the table's memory
        return table[:, positions[0] : positions[-1] + 1]
    return table[:, positions]


def _matched(part: Any, name: str, width: int, columns: list[str] | None) -> Matrix:
    if columns and (header := column_names(part)):
        part = _take(part, _find(name, columns, header))
    view = _as_matrix(part, name)
    if view.shape[1] != width:
        raise ValueError(f"view {name!r} has {view.shape[1]} columns, but had {width} at fit.")
    return view


def _as_matrix(part: Any, name: str) -> Matrix:
    if part is None:
        raise ValueError(f"view {name!r} is None, but every view needs rows to be fitted on.")
    try:
        view = check_array(
            as_array(part) if hasattr(part, "detach") else part,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
        )
    except ValueError as error:
        raise ValueError(f"view {name!r}{_text_column(part)}: {error}") from error
    if sparse.issparse(view):
        view = sparse.csr_array(view, copy=not view.has_canonical_format)
        view.sum_duplicates()
    return view


def _text_column(part: Any) -> str:
    for position, column in enumerate(column_names(part) or []):
        try:
            check_array(_take(part, np.array([position])), dtype=float, ensure_all_finite=False)
        except ValueError:
            return f", column {column!r}"
    return ""
