"""A multi-view model's rows, wherever they come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Labels, Matrix, dense
from demur._core.categories import Categories
from demur._inputs.encoders.written import written_cells
from demur._inputs.schema import JSON_NUMBER, Located, json_number
from demur._inputs.signal_shapes import check_shape
from demur._tables.source import Source
from demur._views.layout import Layout, ViewRows
from demur._views.matrices import as_matrix

if TYPE_CHECKING:
    from demur._tables.dataset import Rows
    from demur._tables.inputs import Inputs


@dataclass(frozen=True)
class ViewSchema:
    layout: Layout

    def extract(self, X: Any) -> ViewRows:
        return self.layout.extract(X)

    def locate(self, inputs: "Inputs", main_alone: bool) -> Located:
        from demur._views.in_files import find_views, reading_categories, reading_written

        layout = self.layout
        known = [name for names in layout.columns for name in names or []] + self.text_columns
        sheets, source = replace(inputs, has_signals=bool(layout.signals)).sheets(known)
        sheets, roles = reading_written(sheets, layout.written)
        picks = find_views(sheets, layout, source)
        sheets = reading_categories(sheets, picks, layout)
        return Located(
            sheets, picks, source, source.file_per_view, "the view is missing there", roles
        )

    def from_files(self, rows: "Rows", source: Source) -> ViewRows:
        views = {name: as_matrix(x, name, {}) for name, x in rows.parts.items() if x is not None}
        n_rows, written = next(iter(views.values())).shape[0], self.layout.written
        columns = {own.name: rows.texts[own.role] for own in written if own.role in rows.texts}
        texts = written_cells(written, columns, n_rows) if written else None
        return ViewRows(self.layout.completed(views, n_rows), texts=texts)

    @cached_property
    def text_columns(self) -> list[str]:
        return [own.name for own in self.layout.written]

    @cached_property
    def required(self) -> list[str]:
        signals, views = self.layout.signals, self.layout.cell_names.items()
        return [name for view, names in views for name in ([view] if view in signals else names)]

    @cached_property
    def _categories(self) -> dict[int, Categories]:
        layout = self.layout
        return {
            int(start) + column: categories
            for view, start in zip(layout.names, np.cumsum([0, *layout.widths]), strict=False)
            for column, categories in layout.categories.get(view, {}).items()
        }

    @cached_property
    def properties(self) -> dict[str, Any]:
        kinds = ["string", "number", "boolean", "null"]
        layout, properties = self.layout, dict.fromkeys(self.required, JSON_NUMBER)
        for view, by_column in layout.categories.items():
            for at, own in by_column.items():
                properties[layout.cell_names[view][at]] = {"type": kinds, "examples": own.levels}
        for view, (channels, samples) in layout.signals.items():
            properties[view] = _list_of(channels, _list_of(samples, JSON_NUMBER))
        return properties | {name: {"type": kinds} for name in self.text_columns}

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return row

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        return np.concatenate([self._view_from_json(view, row) for view in self.layout.names])

    def _view_from_json(self, view: str, row: Mapping[str, Any]) -> Floats:
        if shape := self.layout.signals.get(view):
            channels: Any = [None] * shape[0] if row[view] is None else row[view]
            if not isinstance(channels, list) or not all(
                isinstance(c, list | None) for c in channels
            ):
                raise ValueError(f"the signal {view!r} takes a list of samples for each channel.")
            channels = [[None] * shape[1] if own is None else own for own in channels]
            for own in channels or [[]]:
                check_shape(f"the signal {view!r}", (len(channels), len(own)), shape)
            cells = [cell for own in channels for cell in own]
            names: Sequence[str] = [view] * len(cells)
        else:
            cells = [row[name] for name in self.layout.cell_names[view]]
            names = self.layout.cell_names[view]
        for at, categories in self.layout.categories.get(view, {}).items():
            if isinstance(cells[at], dict | list):
                raise ValueError(f"column {names[at]!r} takes one value.")
            cell = np.array([cells[at]], dtype=object)
            cells[at] = categories.codes(cell, f"column {names[at]!r}")[0]
        if set(map(type, cells)) != {float}:
            pairs = zip(cells, names, strict=True)
            cells = [json_number(cell, f"column {name!r}") for cell, name in pairs]
        return np.array(cells, dtype=float)

    def from_table(self, table: Matrix, texts: Labels | None = None) -> ViewRows:
        ends = np.cumsum(widths := self.layout.widths)
        views = [table[:, end - width : end] for end, width in zip(ends, widths, strict=True)]
        if sparse.issparse(table):  # a view that is mostly filled came dense
            views = [dense(x) if 2 * x.nnz > np.prod(x.shape) else x for x in views]
        return ViewRows(views, None, self.layout, texts=texts)

    def table(self, cells: ViewRows) -> Matrix:
        if any(map(sparse.issparse, cells.matrices)):
            return sparse.hstack(list(map(sparse.csr_array, cells.matrices)), "csr", dtype=float)
        return np.hstack(cells.matrices, dtype=float)

    @cached_property
    def table_columns(self) -> list[tuple[str, list[str]]]:
        layout = self.layout
        # `demur fit` finds a view by the prefix of its columns.
        names = [
            name if name == label else f"{view}_{label}"
            for view, labels in zip(layout.names, layout.labels, strict=True)
            for name, label in zip(layout.cell_names[view], labels, strict=True)
        ]
        nothing = Categories([])
        return [(name, self._categories.get(at, nothing).levels) for at, name in enumerate(names)]


def _list_of(length: int, items: dict[str, Any]) -> dict[str, Any]:
    return {"type": ["array", "null"], "items": items, "minItems": length, "maxItems": length}
