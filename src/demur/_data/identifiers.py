"""Columns that say which row this is, and not what it is like. They are no features.

A row number gives the label away where the rows were sorted by class, and so does a file's path
where each class has a folder. Held-out rows share the leak, so a certificate cannot see it.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Labels, is_constant
from demur._core.spelling import folded, texts_of
from demur._data.categories import MAX_CATEGORIES, EmptyColumn, note_left_out
from demur._data.view_layout import ViewLayout, ViewRows

_NUMBERS = "row numbers or ids"
_PATHS = "paths that name the class"
_TO_KEEP = "If it is a measurement, name it in believe= (--believe)."
NAMED_AS_ID = re.compile(r"(.*[_. ])?id|index")
_FEWEST_ROWS = 20
_JUDGED_ROWS = 2000
_EXPECTED_TIES = 15  # among whole numbers that are drawn at random, yet have none
_EPOCH_SECONDS = 1e9, 2.2e9  # the years 2001 to 2039
_TICKS_PER_SECOND = 1, 1e3, 1e6, 1e9
_COUNTER_SPAN = 0.01  # of its first value, by which a counter that starts high has risen at most


def identifiers_in(
    layout: ViewLayout, rows: ViewRows, y: Labels, believe: Any
) -> dict[tuple[int, int], str]:
    """Return what each such column holds, by its view and position."""
    identifiers = {}
    believed = layout.named_cells(believe, strict=False)
    for view, (name, x) in enumerate(zip(layout.names, rows.matrices, strict=True)):
        if sparse.issparse(x) or name in layout.signals or len(x) < _FEWEST_ROWS:
            continue
        categories = layout.categories.get(name, {})
        sample = x[:: 1 + len(x) // _FEWEST_ROWS]
        is_whole = (np.isfinite(sample) & (sample == np.round(sample))).all(axis=0)
        for column in np.flatnonzero(is_whole & ~believed[view]).tolist():
            if column not in categories:
                if _numbers_rows(str(layout.labels[view][column]), x[:, column]):
                    identifiers[view, column] = _NUMBERS
            elif levels := categories[column].levels:
                codes = np.nan_to_num(x[:, column], nan=len(levels)).astype(int)
                if _are_paths_to_class(np.array([*levels, ""], dtype=object)[codes], y):
                    identifiers[view, column] = _PATHS
    return identifiers


def without_identifiers(
    layout: ViewLayout, rows: ViewRows, y: Labels, believe: Any
) -> tuple[ViewLayout, ViewRows]:
    """Return the layout and the rows with such columns made empty, and name them."""
    identifiers = identifiers_in(layout, rows, y, believe)
    texts = np.empty((len(y), 0)) if rows.texts is None else rows.texts
    paths = [at for at, cells in enumerate(texts.T) if _are_paths_to_class(cells, y)]
    if not identifiers and not paths:
        return layout, rows
    matrices = list(rows.matrices)
    categories = dict(layout.categories)
    left_out = {layout.written[at].name: _PATHS for at in paths}
    for (view, column), holds in identifiers.items():
        name = layout.names[view]
        matrices[view] = np.where(np.arange(layout.widths[view]) == column, np.nan, matrices[view])
        categories[name] = categories.get(name, {}) | {column: EmptyColumn([])}
        left_out[layout.cell_names[name][column]] = holds
    written = [column for at, column in enumerate(layout.written) if at not in paths]
    if not written and all(map(is_constant, matrices)):
        name, holds = next(iter(left_out.items()))
        raise ValueError(
            f"The column {name!r} holds {holds}, and there is no other to learn from. {_TO_KEEP}"
        )
    for name, holds in left_out.items():
        note_left_out(repr(name), holds, _TO_KEEP if holds == _NUMBERS else "")
    layout = replace(
        layout, categories=categories, written=written, left_out=layout.left_out | left_out
    )
    kept_texts = np.delete(texts, paths, axis=1) if written else None
    return layout, replace(rows, matrices=matrices, texts=kept_texts, layout=rows.layout and layout)


def _numbers_rows(name: str, column: Floats) -> bool:
    column = column[np.abs(column) < 2**62]
    values = np.unique(column)
    if len(values) < _FEWEST_ROWS or (values % 1).any():
        return False
    if NAMED_AS_ID.fullmatch(folded(name)):
        return len(values) > min(MAX_CATEGORIES, len(column) / 2)
    if len(values) < len(column):
        return False
    steps = np.diff(values).astype(np.int64)
    usual_step = np.median(steps) / np.gcd.reduce(steps)
    is_in_order = (column == values).all() or (column == values[::-1]).all()
    # Steps may be wider than 1, since some rows may have been kept back.
    if is_in_order and (usual_step <= 2 or _is_clock_or_counter(values[0], values[-1])):
        return True
    return bool(len(values) / (3 * usual_step) > _EXPECTED_TIES)


def _is_clock_or_counter(lowest: float, highest: float) -> bool:
    """Whether large numbers span what Unix times or serial numbers do, and few measurements."""
    first, last = _EPOCH_SECONDS
    is_clock = any(first * ticks < lowest and highest < last * ticks for ticks in _TICKS_PER_SECOND)
    return is_clock or bool(lowest > first and highest - lowest < _COUNTER_SPAN * lowest)


def _are_paths_to_class(cells: Labels, y: Labels) -> bool:
    step = 1 + len(y) // _JUDGED_ROWS
    n_named = 0
    for cell, label in zip(cells[::step], texts_of(y[::step]), strict=True):
        folders = re.split(r"[/\\]", folded(cell))
        n_named += len(folders) > 1 and folded(label) in folders
    return n_named > 0.9 * len(y[::step])
