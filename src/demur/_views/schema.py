"""A multi-view model's rows, wherever they come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Matrix, dense
from demur._core.categories import Categories
from demur._inputs.schema import JSON_NUMBER, Located, json_number
from demur._tables.source import Source
from demur._views.layout import Layout, ViewRows
from demur._views.matrices import as_matrix

if TYPE_CHECKING:
    from demur._tables.inputs import Inputs


@dataclass(frozen=True)
class ViewSchema:
    layout: Layout

    def extract(self, X: Any) -> ViewRows:
        return self.layout.extract(X)

    def locate(self, inputs: "Inputs", main_alone: bool) -> Located:
        from demur._views.in_files import find_views, reading_categories

        layout = self.layout
        sheets, source = inputs.sheets([name for names in layout.columns for name in names or []])
        picks = find_views(sheets, layout, source)
        sheets = reading_categories(sheets, picks, layout)
        return Located(sheets, picks, source, source.file_per_view, "the view is missing there")

    def from_files(self, parts: Mapping[str, Matrix | None], source: Source) -> ViewRows:
        views = {name: as_matrix(x, name, {}) for name, x in parts.items() if x is not None}
        return ViewRows(self.layout.completed(views, next(iter(views.values())).shape[0]))

    @cached_property
    def required(self) -> list[str]:
        return [name for names in self.layout.cell_names.values() for name in names]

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
        return dict.fromkeys(self.required, JSON_NUMBER) | {
            self.required[at]: {"type": kinds, "examples": categories.levels}
            for at, categories in self._categories.items()
        }

    def nested(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return row

    def from_json(self, row: Mapping[str, Any]) -> Floats:
        names = self.required
        cells = [row[name] for name in names]
        for at, categories in self._categories.items():
            if isinstance(cells[at], dict | list):
                raise ValueError(f"column {names[at]!r} takes one value.")
            cell = np.array([cells[at]], dtype=object)
            cells[at] = categories.codes(cell, f"column {names[at]!r}")[0]
        if set(map(type, cells)) != {float}:
            pairs = zip(cells, names, strict=True)
            cells = [json_number(cell, f"column {name!r}") for cell, name in pairs]
        return np.array(cells, dtype=float)

    def from_table(self, table: Matrix) -> ViewRows:
        ends = np.cumsum(widths := self.layout.widths)
        views = [table[:, end - width : end] for end, width in zip(ends, widths, strict=True)]
        if sparse.issparse(table):  # a view that is mostly filled came dense
            views = [dense(x) if 2 * x.nnz > np.prod(x.shape) else x for x in views]
        return ViewRows(views, None, self.layout)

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
