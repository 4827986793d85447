"""The layout of a multi-view model: its views, and their columns."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, dense
from demur._core.caches import WithoutCaches
from demur._core.checks import listed
from demur._core.frames import (
    cells_of,
    column_names,
    index_of,
    is_frame,
    non_numeric_columns,
    numbers_of,
    paired_parts,
    take_columns,
)
from demur._core.repeats import text_digests
from demur._core.spelling import as_text, matched, texts_of
from demur._data.categories import Categories, EmptyColumn, note_left_out
from demur._data.encoders.written import TEXT, TextColumn, kind_of_written, redacted, written_cells
from demur._data.layout import JSON_NUMBER, Layout, json_number
from demur._data.matrices import (
    as_matrix,
    as_table,
    find_categories,
    find_columns,
    in_counting_order,
    positions_of,
    separate_views,
    view_names,
)
from demur._data.redaction import plain_spelling
from demur._data.rows import Hidden, Rows
from demur._data.signal_shapes import check_shape, flat_signal, sample_names, signal_shape


@dataclass(frozen=True)
class ViewRows(Rows):
    layout: "ViewLayout | None" = None  # for `fit`, where they were read from files
    quarantined: Hidden | None = None  # channels that were emptied, to be filled in from the others
    is_encoded: bool = False  # its matrices are the views that the heads read

    def plainly_spelt(self) -> Self:
        if self.texts is None:
            return self
        return replace(self, texts=np.vectorize(plain_spelling, [object])(self.texts))

    def to_compare(self, views: Sequence[int] | None = None) -> list[Matrix]:
        """Return these views, or all, and a column with the digest of each row's texts.

        Encoded rows give all their matrices, whatever `views` is.
        """
        if self.is_encoded:
            return list(self.matrices)
        matrices = self.matrices if views is None else [self.matrices[view] for view in views]
        if self.texts is None:
            return matrices
        digests = text_digests(map("\0".join, self.texts.tolist())).astype(float)
        return [*matrices, digests[:, None]]


@dataclass(frozen=True)
class ViewLayout(Layout, WithoutCaches):
    """The views that a model was fitted on, and how to find them again."""

    names: list[str]
    widths: list[int]
    columns: list[list[str] | None]  # by view, if it came from a data frame
    positions: list[Ints] | None = None  # by view, if X was one table
    table_width: int | None = None
    categories: dict[str, dict[int, Categories]] = field(default_factory=dict)  # by view, column
    signals: dict[str, tuple[int, int]] = field(default_factory=dict)  # channels and samples
    written: list[TextColumn] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # what each such column holds

    @classmethod
    def infer(
        cls,
        X: Any,
        views: Mapping[Any, Any] | None,
        skipped: str | None = None,
        encoded: Collection[str] = (),
    ) -> "ViewLayout":
        """Return the layout of the X that `fit` is given.

        `skipped` names the column of times, which is no feature. The columns in `encoded` have a
        pretrained encoder.
        """
        if isinstance(X, ViewRows) and X.layout is not None:
            return X.layout
        parts = separate_views(X)
        if parts is not None:
            if views is not None:
                raise ValueError("`views` picks columns of one table, but X is already in views.")
            for name, part in parts.items():
                if part is None:
                    raise ValueError(f"view {name!r} is None, but every view needs rows for fit.")
            signals = {name: shape for name, part in parts.items() if (shape := signal_shape(part))}
            parts = {
                name: flat_signal(part, name, signals[name])
                if name in signals
                else as_table(part, name)
                for name, part in parts.items()
            }
            widths = [part.shape[1] for part in parts.values()]
            columns = [column_names(part) for part in parts.values()]
            return cls(list(parts), widths, columns, signals=signals).with_categories_of(
                list(parts.values()), skipped, encoded
            )
        table = as_table(X)
        header = column_names(table)
        width = table.shape[1]
        if views is None:
            views = {"view0": slice(None)}
        if not isinstance(views, Mapping) or not views:
            raise ValueError("`views` must be a dict from each view's name to its columns.")
        positions = [positions_of(str(name), key, header, width) for name, key in views.items()]
        columns = [header and [header[i] for i in at] for at in positions]
        layout = cls(view_names(views), [len(at) for at in positions], columns, positions, width)
        if skipped is None and not non_numeric_columns(table):
            return layout
        return layout.with_categories_of(
            [take_columns(table, at) for at in positions], skipped, encoded
        )

    def with_categories_of(
        self, parts: Sequence[Any], skipped: str | None, encoded: Collection[str]
    ) -> "ViewLayout":
        """Return the layout once each column of text in `parts`, one table a view, has its kind.

        Categories stay in their view. Other text leaves it, for an encoder or altogether, and so
        does the column `skipped`. Those in `encoded` hold no categories, however few values.
        """
        layout = self
        for view, (name, part) in enumerate(zip(self.names, parts, strict=True)):
            labels = self.labels[view]
            coders = {
                at: Categories([]) if labels[at] in encoded else coder
                for at, coder in find_categories(part, name).items()
            }
            other_text = [at for at, coder in coders.items() if not coder.levels]
            for at in other_text:
                layout = _with_text_column(layout, view, at, part, skipped, encoded)
            layout = _with_only_features(layout, view, coders, skipped)
        return layout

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
        return list(dict.fromkeys(label for pair in pairs for at, label in pair if readers[at] > 1))

    def named_cells(self, names: Any, strict: bool = True) -> list[Mask]:
        """Return, by view, the columns that `believe` names by themselves or by their view."""
        wanted = [] if names is None else [names] if np.isscalar(names) else list(names)
        masks = [np.zeros(width, dtype=bool) for width in self.widths]
        for name in wanted:
            known = name in self.names
            for view, mask in enumerate(masks):
                places = self.positions[view].tolist() if self.positions else []
                spellings = self.cell_names[self.names[view]], self.columns[view] or [], places
                at = [spelling.index(name) for spelling in spellings if name in spelling]
                mask[slice(None) if name == self.names[view] else at] = True
                known |= bool(at)
            if strict and not known:
                every = [
                    column for view_columns in self.cell_names.values() for column in view_columns
                ]
                raise ValueError(
                    f"believe names {name!r}, which is no view and none of the columns "
                    f"{listed(every)}."
                )
        return masks

    def read(self, X: Any) -> ViewRows:
        """Return the views of X. One that is given as None comes back as NaN."""
        if isinstance(X, ViewRows):
            return X
        parts = separate_views(X)
        if parts is None:
            table = as_table(X)
            parts = self._views_of_table(table)
            index = index_of(X)
            holders = dict.fromkeys(self.names, table)
        else:
            parts, index = paired_parts(self._by_name(parts, isinstance(X, Mapping)), "view")
            holders = parts
        tables = {
            name: self._in_fitted_order(parts[name], view)
            for view, name in enumerate(self.names)
            if parts[name] is not None
        }
        views = {
            name: as_matrix(x, name, self.categories.get(name, {})) for name, x in tables.items()
        }
        if not views:
            raise ValueError("Every view is None, so there are no rows.")
        first, n_rows = next((name, view.shape[0]) for name, view in views.items())
        for name, view in views.items():
            if view.shape[0] != n_rows:
                raise ValueError(
                    f"view {name!r} has {view.shape[0]} rows, but view {first!r} has {n_rows}. "
                    "Views must be of equal length: fill a missing row with NaN."
                )
        texts, as_sent = self._texts(holders, n_rows) if self.written else (None, {})
        sent = {
            (view, at): cells_of(tables[view], at)
            for view, at in self.category_names
            if view in views
        }
        folder = os.getcwd() if as_sent else None
        return ViewRows(
            self.completed(views, n_rows),
            index,
            texts=texts,
            as_sent=self.unknown_categories(views, sent) | as_sent,
            folder=folder,
        )

    def _texts(self, holders: Mapping[str, Any], n_rows: int) -> tuple[Labels, dict[str, Labels]]:
        tables = {
            name: as_table(part, name)
            for name, part in holders.items()
            if part is not None and name not in self.signals
        }
        columns = {}
        for column in self.written:
            for table in (tables[view] for view in tables if column.view in (view, None)):
                at = column.place_in(column_names(table), table.shape[1])
                if at is not None:
                    columns[column.name] = texts_of(cells_of(table, at))
            if column.view in holders and column.view not in tables:
                columns[column.name] = np.full(n_rows, "", dtype=object)
        return written_cells(self.written, columns, n_rows, dict.fromkeys(columns, os.getcwd()))

    def completed(self, views: Mapping[str, Matrix | None], n_rows: int) -> list[Matrix]:
        """Return the views in order, with a block of NaN for each that is missing."""
        return [
            np.broadcast_to(np.nan, (n_rows, width)) if views.get(name) is None else views[name]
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
        if unknown := set(parts) ^ set(self.names):
            raise ValueError(
                f"View {min(unknown)!r} is in only one of X and the model, which has "
                f"{self._expected}. Pass None for a view that is missing."
            )
        return parts

    def _views_of_table(self, table: Any) -> dict[str, Any]:
        """Split one table into the views, by its columns' names or else by position."""
        header = column_names(table)
        positions = self.positions
        named = [name for columns in self.columns for name in columns or []] if header else []
        if header and all(self.columns) and (positions or len(set(named)) == len(named)):
            by_view = zip(self.names, self.columns, strict=True)
            positions = find_columns({name: columns or [] for name, columns in by_view}, header)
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
            table = in_counting_order(table)
        if is_frame(table) and not self.categories and not non_numeric_columns(table):
            table = numbers_of(table)  # once, which is far quicker than view by view
        return {n: take_columns(table, at) for n, at in zip(self.names, positions, strict=True)}

    def _in_fitted_order(self, part: Any, view: int) -> Any:
        """Return a view with its columns as at fit, or refuse another width."""
        name = self.names[view]
        columns = self.columns[view]
        if name in self.signals:
            return flat_signal(part, name, self.signals[name])
        part = as_table(part, name)
        if not columns:
            part = in_counting_order(part)
        elif (header := column_names(part)) and header != columns:
            part = take_columns(part, find_columns({name: columns}, header)[0])
        if part.shape[1] != self.widths[view]:
            raise ValueError(
                f"view {name!r} has {part.shape[1]} columns, but had {self.widths[view]} at fit."
            )
        return part

    @cached_property
    def text_columns(self) -> list[str]:
        return [column.name for column in self.written]

    def redacted(self, texts: Labels) -> Labels:
        return redacted(self.written, texts)

    @property
    def free_texts(self) -> list[int]:
        return [at for at, column in enumerate(self.written) if column.kind == TEXT]

    @cached_property
    def required(self) -> list[str]:
        signals = self.signals
        views = self.cell_names.items()
        return [name for view, names in views for name in ([view] if view in signals else names)]

    @cached_property
    def _categories_by_position(self) -> dict[int, Categories]:
        return {
            int(start) + column: categories
            for view, start in zip(self.names, np.cumsum([0, *self.widths]), strict=False)
            for column, categories in self.categories.get(view, {}).items()
        }

    @cached_property
    def category_names(self) -> dict[tuple[str, int], str]:
        """By view and column, what each column of categories is called in `table_columns`."""
        starts = dict(zip(self.names, np.cumsum([0, *self.widths]).tolist(), strict=False))
        return {
            (view, at): self.table_columns[starts[view] + at][0]
            for view, by_column in self.categories.items()
            for at, categories in by_column.items()
            if categories.levels
        }

    def unknown_categories(
        self, views: Mapping[str, Matrix], sent: Mapping[tuple[str, int], Labels]
    ) -> dict[str, Labels]:
        """Return the cells that were sent as a category, and that their codes do not spell."""
        unknown = {}
        for (view, at), cells in sent.items():
            codes = views[view][:, at]
            rows = np.flatnonzero(np.isnan(codes) | np.isin(codes, self.categories[view][at].rare))
            if len(rows):
                column = np.full(len(cells), "", dtype=object)
                column[rows] = texts_of(cells[rows])
                unknown[self.category_names[view, at]] = column
        return unknown

    def unknown_in_json(self, row: Mapping[str, Any]) -> dict[str, str]:
        unknown = {}
        for (view, at), name in self.category_names.items():
            text = as_text(row[self.cell_names[view][at]])
            if text and not matched([text], self.categories[view][at].levels):
                unknown[name] = text
        return unknown

    @cached_property
    def properties(self) -> dict[str, Any]:
        kinds = ["string", "number", "boolean", "null"]
        properties = dict.fromkeys(self.required, JSON_NUMBER)
        for view, by_column in self.categories.items():
            for at, categories in by_column.items():
                properties[self.cell_names[view][at]] = {
                    "type": kinds,
                    "examples": categories.levels,
                }
        for view, (channels, samples) in self.signals.items():
            properties[view] = _list_of(channels, _list_of(samples, JSON_NUMBER))
        return properties | {name: {"type": kinds} for name in self.text_columns}

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        return np.concatenate([self._view_from_json(view, row) for view in self.names])

    def _view_from_json(self, view: str, row: Mapping[str, Any]) -> Floats:
        if shape := self.signals.get(view):
            channels: Any = [None] * shape[0] if row[view] is None else row[view]
            if not isinstance(channels, list) or not all(
                isinstance(c, list | None) for c in channels
            ):
                raise ValueError(f"the signal {view!r} takes a list of samples for each channel.")
            channels = [[None] * shape[1] if channel is None else channel for channel in channels]
            for channel in channels or [[]]:
                check_shape(f"the signal {view!r}", (len(channels), len(channel)), shape)
            cells = [cell for channel in channels for cell in channel]
            names: Sequence[str] = [view] * len(cells)
        else:
            cells = [row[name] for name in self.cell_names[view]]
            names = self.cell_names[view]
        for at, categories in self.categories.get(view, {}).items():
            if isinstance(cells[at], dict | list):
                raise ValueError(f"column {names[at]!r} takes one value.")
            cell = np.array([cells[at]], dtype=object)
            cells[at] = categories.codes(cell, f"column {names[at]!r}")[0]
        if set(map(type, cells)) != {float}:
            pairs = zip(cells, names, strict=True)
            cells = [json_number(cell, f"column {name!r}") for cell, name in pairs]
        return np.array(cells, dtype=float)

    def from_table(self, table: Matrix, texts: Labels | None = None) -> ViewRows:
        widths = self.widths
        ends = np.cumsum(widths)
        views = [table[:, end - width : end] for end, width in zip(ends, widths, strict=True)]
        if sparse.issparse(table):  # a view that is mostly filled came dense
            views = [dense(x) if 2 * x.nnz > np.prod(x.shape) else x for x in views]
        return ViewRows(views, None, self, texts=texts)

    def table(self, rows: ViewRows) -> Matrix:
        if any(map(sparse.issparse, rows.matrices)):
            return sparse.hstack(list(map(sparse.csr_array, rows.matrices)), "csr", dtype=float)
        return np.hstack(rows.matrices, dtype=float)

    @cached_property
    def table_columns(self) -> list[tuple[str, list[str]]]:
        # `demur fit` finds a view by the prefix of its columns.
        names = [
            name if name == label else f"{view}_{label}"
            for view, labels in zip(self.names, self.labels, strict=True)
            for name, label in zip(self.cell_names[view], labels, strict=True)
        ]
        nothing = Categories([])
        return [
            (name, self._categories_by_position.get(at, nothing).levels)
            for at, name in enumerate(names)
        ]


def _with_text_column(
    layout: ViewLayout, view: int, at: int, part: Any, skipped: str | None, encoded: Collection[str]
) -> ViewLayout:
    """Return the layout with a column of text among those `written`, or those `left_out`."""
    name = layout.names[view]
    is_named = layout.columns[view] is not None
    label = layout.labels[view][at] if is_named else f"{name}[{layout.labels[view][at]}]"
    if label == skipped or label in layout.text_columns:  # views may share a column
        return layout
    cells = texts_of(cells_of(part, at)).tolist()
    kind, holds = kind_of_written(label, cells, label in encoded)
    if kind is None:
        holds = layout.left_out.get(label, holds)
        note_left_out(f"{label!r} of view {name!r}", holds)
        return replace(layout, left_out=layout.left_out | {label: holds})
    position = int(layout.positions[view][at]) if layout.positions else at
    column = TextColumn(label, kind, view=name, position=position, is_named=is_named)
    return replace(layout, written=[*layout.written, column])


def _with_only_features(
    layout: ViewLayout, view: int, coders: dict[int, Categories], skipped: str | None
) -> ViewLayout:
    """Return the layout with a view cut down to its numbers and categories.

    `coders` has its columns of text by position, with no levels for those that are no
    categories. Those need not come again, where names or positions tell the others apart.
    Otherwise, or if nothing would be left, they stay and are read as a constant.
    """
    labels = layout.labels[view]
    kept = [
        at
        for at, label in enumerate(labels)
        if label != skipped and (at not in coders or coders[at].levels)
    ]
    if 0 < len(kept) < len(labels) and (layout.columns[view] or layout.positions):
        layout = _with_columns(layout, view, kept)
        coders = {new: coders[old] for new, old in enumerate(kept) if old in coders}
    elif skipped in labels:
        coders = coders | {labels.index(skipped): EmptyColumn([])}
    if not coders:
        return layout
    return replace(layout, categories=layout.categories | {layout.names[view]: coders})


def _with_columns(layout: ViewLayout, view: int, kept: list[int]) -> ViewLayout:
    widths = list(layout.widths)
    widths[view] = len(kept)
    columns = list(layout.columns)
    if names := columns[view]:
        columns[view] = [names[at] for at in kept]
    positions = layout.positions and list(layout.positions)
    if positions:
        positions[view] = positions[view][kept]
    return replace(layout, widths=widths, columns=columns, positions=positions)


def _list_of(length: int, items: dict[str, Any]) -> dict[str, Any]:
    return {"type": ["array", "null"], "items": items, "minItems": length, "maxItems": length}
