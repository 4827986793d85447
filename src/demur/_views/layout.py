"""From what users pass as X to one checked matrix per view. A category becomes its code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from demur._core.arrays import Ints, Labels, Mask, Matrix, stacked_rows
from demur._core.caches import WithoutCaches
from demur._core.categories import Categories, note_left_out
from demur._core.checks import as_array, listed
from demur._core.frames import (
    cells_of,
    column_names,
    header_of,
    index_of,
    is_frame,
    non_numeric_columns,
    numbers_of,
    paired_parts,
    take_columns,
)
from demur._core.repeats import text_marks
from demur._core.spelling import texts_of
from demur._gate.inspector import Hidden
from demur._inputs.encoders.written import Written, kind_of_written, written_cells
from demur._inputs.signal_shapes import flat_signal, sample_names, signal_shape
from demur._views.matrices import as_matrix, find_categories, is_column_of_text


@dataclass(frozen=True)
class ViewRows:
    """Checked rows. The command line passes these as X, with the layout of its files."""

    matrices: list[Matrix]
    index: Any = None
    layout: "Layout | None" = None
    quarantined: Hidden | None = None  # channels that were emptied, to be filled in from the others
    texts: Labels | None = None  # (rows, columns that are kept as written)
    is_encoded: bool = False  # its matrices are the views that the heads read

    def __len__(self) -> int:
        return int(self.matrices[0].shape[0])

    def take(self, rows: Ints | slice) -> "ViewRows":
        texts = None if self.texts is None else self.texts[rows]
        return replace(self, matrices=[x[rows] for x in self.matrices], index=None, texts=texts)

    def followed_by(self, other: "ViewRows") -> "ViewRows":
        matrices = list(map(stacked_rows, zip(self.matrices, other.matrices, strict=True)))
        texts = None if self.texts is None else stacked_rows([self.texts, other.texts])
        return replace(self, matrices=matrices, index=None, texts=texts)

    def to_compare(self, views: Sequence[int]) -> list[Matrix]:
        """Return numbers that are equal for equal rows."""
        if self.texts is None:
            return [self.matrices[view] for view in views]
        marks = text_marks(map("\0".join, self.texts.tolist())).astype(float)
        return [*(self.matrices[view] for view in views), marks[:, None]]


@dataclass(frozen=True)
class Layout(WithoutCaches):
    """The views that a model was fitted on, and how to find them again."""

    names: list[str]
    widths: list[int]
    columns: list[list[str] | None]  # by view, if it came from a data frame
    positions: list[Ints] | None = None  # by view, if X was one table
    table_width: int | None = None
    categories: dict[str, dict[int, Categories]] = field(default_factory=dict)  # by view, column
    signals: dict[str, tuple[int, int]] = field(default_factory=dict)  # channels and samples
    written: list[Written] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # what each such column holds

    @classmethod
    def infer(cls, X: Any, views: Mapping[Any, Any] | None, skipped: str | None = None) -> "Layout":
        """`skipped` names the column of times, which is no feature."""
        if isinstance(X, ViewRows) and X.layout is not None:
            return X.layout
        if (parts := _separate_views(X)) is not None:
            if views is not None:
                raise ValueError("`views` picks columns of one table, but X is already in views.")
            for name, part in parts.items():
                if part is None:
                    raise ValueError(f"view {name!r} is None, but every view needs rows for fit.")
            signals = {name: shape for name, part in parts.items() if (shape := signal_shape(part))}
            parts = {
                name: flat_signal(part, name, signals[name])
                if name in signals
                else _as_table(part, name)
                for name, part in parts.items()
            }
            widths = [part.shape[1] for part in parts.values()]
            columns = [column_names(part) for part in parts.values()]
            return cls(list(parts), widths, columns, signals=signals).with_categories_of(
                list(parts.values()), skipped
            )
        table = _as_table(X)
        header, width = column_names(table), table.shape[1]
        if views is None:
            views = {"view0": slice(None)}
        if not isinstance(views, Mapping) or not views:
            raise ValueError("`views` must be a dict from each view's name to its columns.")
        positions = [_positions(str(name), key, header, width) for name, key in views.items()]
        columns = [header and [header[i] for i in at] for at in positions]
        layout = cls(_names(views), [len(at) for at in positions], columns, positions, width)
        if skipped is None and not non_numeric_columns(table):
            return layout
        return layout.with_categories_of([take_columns(table, at) for at in positions], skipped)

    def with_categories_of(self, parts: Sequence[Any], skipped: str | None) -> "Layout":
        widths, columns, categories = list(self.widths), list(self.columns), {}
        positions = self.positions and list(self.positions)
        written, left_out = dict[str, Written](), dict[str, str]()
        for view, (name, part) in enumerate(zip(self.names, parts, strict=True)):
            found = find_categories(part, name)
            for at in (at for at, own in found.items() if not own.levels):
                named = columns[view] is not None
                label = self.labels[view][at] if named else f"{name}[{self.labels[view][at]}]"
                if label != skipped and label not in written:
                    kind, holds = kind_of_written(label, texts_of(cells_of(part, at)).tolist())
                    if kind:
                        place = int(positions[view][at]) if positions else at
                        written[label] = Written(label, kind, name, place, named)
                    else:
                        note_left_out(
                            f"{label!r} of view {name!r}", left_out.setdefault(label, holds)
                        )
            kept = [
                at
                for at, label in enumerate(self.labels[view])
                if label != skipped and (at not in found or found[at].levels)
            ]
            # A column that is left out need not come again, where names or positions tell.
            if kept and len(kept) < widths[view] and ((names := columns[view]) or positions):
                found = {kept.index(i): found[i] for i in kept if i in found}
                widths[view], columns[view] = len(kept), names and [names[i] for i in kept]
                if positions:
                    positions[view] = positions[view][kept]
            if found:
                categories[name] = found
        return replace(
            self,
            widths=widths,
            columns=columns,
            positions=positions,
            categories=categories,
            written=list(written.values()),
            left_out=left_out,
        )

    @cached_property
    def labels(self) -> list[Sequence[Any]]:
        """Each view's column names or, without any, their positions in what was passed."""
        labels: list[Sequence[Any]] = [
            names or (self.positions[view].tolist() if self.positions else range(width))
            for view, (names, width) in enumerate(zip(self.columns, self.widths, strict=True))
        ]
        for name, shape in self.signals.items():
            labels[self.names.index(name)] = sample_names(*shape)
        return labels

    @cached_property
    def cell_names(self) -> dict[str, Sequence[str]]:
        """Each view's column names, such that no two views share one."""
        every = [name for names in self.columns for name in names or []]
        unique = len(set(every)) == len(every)
        return {
            view: names if names and unique else [f"{view}[{label}]" for label in labels]
            for view, names, labels in zip(self.names, self.columns, self.labels, strict=True)
        }

    def shared_columns(self, views: Sequence[int]) -> list[Any]:
        """Return the columns of one table that several of these views read."""
        if self.positions is None:
            return []
        readers = Counter(at for view in views for at in set(self.positions[view].tolist()))
        pairs = (zip(self.positions[v].tolist(), self.labels[v], strict=True) for v in views)
        return list(dict.fromkeys(label for own in pairs for at, label in own if readers[at] > 1))

    def named_cells(self, names: Any, strict: bool = True) -> list[Mask]:
        """Return, by view, the columns that `believe` names by themselves or by their view."""
        wanted = [] if names is None else [names] if np.isscalar(names) else list(names)
        masks = [np.zeros(width, dtype=bool) for width in self.widths]
        for name in wanted:
            known = name in self.names
            for view, mask in enumerate(masks):
                places = self.positions[view].tolist() if self.positions else []
                spellings = self.cell_names[self.names[view]], self.columns[view] or [], places
                at = [own.index(name) for own in spellings if name in own]
                mask[slice(None) if name == self.names[view] else at] = True
                known |= bool(at)
            if strict and not known:
                every = [column for own in self.cell_names.values() for column in own]
                raise ValueError(
                    f"believe names {name!r}, which is no view and none of the columns "
                    f"{listed(every)}."
                )
        return masks

    def extract(self, X: Any) -> ViewRows:
        """Return the views of X. One that is given as None comes back as NaN."""
        if isinstance(X, ViewRows):
            return X
        parts = _separate_views(X)
        if parts is None:
            parts, index = self._cut(table := _as_table(X)), index_of(X)
            holders = dict.fromkeys(self.names, table)
        else:
            parts, index = paired_parts(self._by_name(parts, isinstance(X, Mapping)), "view")
            holders = parts
        found = {
            name: self._matched(parts[name], view)
            for view, name in enumerate(self.names)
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
        texts = self._texts(holders, n_rows) if self.written else None
        return ViewRows(self.completed(found, n_rows), index, texts=texts)

    def _texts(self, holders: Mapping[str, Any], n_rows: int) -> Labels:
        tables = {
            name: _as_table(part, name)
            for name, part in holders.items()
            if part is not None and name not in self.signals
        }
        columns = {}
        for own in self.written:
            for table in (tables[view] for view in tables if own.view in (view, None)):
                if (at := own.place_in(column_names(table), table.shape[1])) is not None:
                    columns[own.name] = texts_of(cells_of(table, at))
            if own.view in holders and own.view not in tables:
                columns[own.name] = np.full(n_rows, "", dtype=object)
        return written_cells(self.written, columns, n_rows)

    def completed(self, found: Mapping[str, Matrix | None], n_rows: int) -> list[Matrix]:
        return [
            np.broadcast_to(np.nan, (n_rows, width)) if found.get(name) is None else found[name]
            for name, width in zip(self.names, self.widths, strict=True)
        ]

    @property
    def _expected(self) -> str:
        return f"{len(self.names)}: {listed(self.names)}"

    def _by_name(self, parts: dict[str, Any], keyed: bool) -> dict[str, Any]:
        if not keyed:
            if len(parts) != len(self.names):
                raise ValueError(f"X has {len(parts)} views, but the model has {self._expected}.")
            return dict(zip(self.names, parts.values(), strict=True))
        if strays := set(parts) ^ set(self.names):
            raise ValueError(
                f"View {min(strays)!r} is in only one of X and the model, which has "
                f"{self._expected}. Pass None for a view that is missing."
            )
        return parts

    def _cut(self, table: Any) -> dict[str, Any]:
        header, positions = column_names(table), self.positions
        named = [name for columns in self.columns for name in columns or []] if header else []
        if header and all(self.columns) and (positions or len(set(named)) == len(named)):
            found = zip(self.names, self.columns, strict=True)
            positions = _find({name: columns or [] for name, columns in found}, header)
        elif positions is None:
            if len(self.names) > 1:
                raise ValueError(
                    f"X is one table, but the model needs its views, {self._expected}."
                )
            return {self.names[0]: table}
        elif table.shape[1] != self.table_width:
            raise ValueError(
                f"X has {table.shape[1]} features, but MultiViewClassifier is expecting "
                f"{self.table_width} features as input."
            )
        else:
            table = _in_counting_order(table)
        if is_frame(table) and not self.categories and not non_numeric_columns(table):
            table = numbers_of(table)  # once, which is far quicker than view by view
        return {n: take_columns(table, at) for n, at in zip(self.names, positions, strict=True)}

    def _matched(self, part: Any, view: int) -> Matrix:
        name, columns = self.names[view], self.columns[view]
        if name in self.signals:
            return as_matrix(flat_signal(part, name, self.signals[name]), name, {})
        part = _as_table(part, name)
        if not columns:
            part = _in_counting_order(part)
        elif (header := column_names(part)) and header != columns:
            part = take_columns(part, _find({name: columns}, header)[0])
        if part.shape[1] != self.widths[view]:
            raise ValueError(
                f"view {name!r} has {part.shape[1]} columns, but had {self.widths[view]} at fit."
            )
        return as_matrix(part, name, self.categories.get(name, {}))


def _in_counting_order(table: Any) -> Any:
    """Columns that had the default numbers at fit are found by them, wherever they are now."""
    header = header_of(table)
    if header and set(header) == set(range(len(header))):
        return take_columns(table, np.argsort(header))
    return table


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


def _as_table(X: Any, view: str | None = None) -> Any:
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


def _positions(name: str, key: Any, header: list[str] | None, width: int) -> Ints:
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
            return _find({name: [str(column) for column in key]}, header or [])[0]
    try:
        positions = np.arange(width)[key]
    except IndexError as error:
        raise ValueError(f"view {name!r}: unknown column, as X has {width}: {error}.") from error
    if not len(positions):
        raise ValueError(f"view {name!r} has no columns.")
    return np.asarray(positions)


def _find(views: Mapping[str, Sequence[str]], header: list[str]) -> list[Ints]:
    counts, position = Counter(header), {column: i for i, column in enumerate(header)}
    for name, wanted in views.items():
        if unknown := [column for column in wanted if column not in counts]:
            known = f"its columns are {listed(header)}" if header else "it has no column names"
            raise ValueError(f"view {name!r}: X has no column {listed(unknown)}; {known}.")
        if repeated := [column for column in wanted if counts[column] > 1]:
            raise ValueError(f"view {name!r}: X has more than one column {repeated[0]!r}.")
    return [np.array([position[column] for column in wanted]) for wanted in views.values()]
