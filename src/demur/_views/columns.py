"""The columns of a model's views, as the gate asks for them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, dense
from demur._data.view_layout import ViewLayout, ViewRows
from demur._views.heads.selection import class_separation


@dataclass(frozen=True)
class ViewColumns:
    layout: ViewLayout
    used: list[int]
    parts: list[int]  # among the used views: those in which one gap is a gap, and no more

    @cached_property
    def _views(self) -> list[int]:
        return [self.used[part] for part in self.parts]

    @cached_property
    def part_of(self) -> Ints:
        return np.repeat(self.parts, [self.layout.widths[view] for view in self._views])

    @cached_property
    def names(self) -> list[str]:
        views = (self.layout.names[view] for view in self._views)
        return [name for view in views for name in self.layout.cell_names[view]]

    def empty_in(self, reading: Any, rows: Ints) -> Mask:
        at = rows if reading.positions is None else reading.positions[rows]
        return np.hstack([np.isnan(dense(reading.views[view][at])) for view in self._views])

    def emptied(self, cells: ViewRows, columns: Ints) -> ViewRows:
        chosen = np.isin(np.arange(len(self.part_of)), columns)
        views = list(cells.matrices)
        for part, view in zip(self.parts, self._views, strict=True):
            hidden = chosen[self.part_of == part]
            if hidden.any():
                views[view] = np.where(hidden, np.nan, dense(views[view]))
        return replace(cells, matrices=views)

    def separation(self, cells: ViewRows, truth: Ints) -> Floats:
        table = np.hstack([dense(cells.matrices[view]) for view in self._views], dtype=float)
        seen = np.abs(table) < 1e100
        means = np.where(seen, table, 0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        return class_separation(np.where(seen, table, means), truth)
