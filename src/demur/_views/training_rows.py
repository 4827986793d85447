"""Find what in the training rows must not be learnt from: gross cells, and empty columns."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from demur._core.arrays import Floats, Ints, Mask, Matrix, count_by_row
from demur._core.checks import RowError, listed
from demur._core.notes import warn
from demur._data.categories import EmptyColumn
from demur._data.view_layout import ViewLayout, ViewRows

LARGEST_VALUE = 1e100
_FEW = 0.05  # of a column's cells, on each side
# Gross cells lie this many times the range of all the others away from them.
_GAP = 10
_FEWEST_VALUES = 20  # that a column takes, for its range to say anything
_SAMPLED_ROWS = 2000


def without_gross_cells(
    views: Sequence[Matrix], layout: ViewLayout, y: Ints, believed: Sequence[Mask]
) -> list[Matrix]:
    """Return the views with sentinels and dropouts made empty, and name those."""
    cleaned = []
    places = []
    total = 0
    for name, x, kept in zip(layout.names, views, believed, strict=True):
        if name in layout.signals:  # its encoder passes over what is huge
            cleaned.append(x)
            continue
        gross = {} if sparse.issparse(x) else _gross_cells(x, y)
        gross = {column: rows for column, rows in gross.items() if not kept[column]}
        x = x.copy() if gross else x
        for column, rows in gross.items():
            value = x[rows[0], column]
            total = total + len(rows)
            places.append(f"{layout.cell_names[name][column]} ({len(rows)}, such as {value:g})")
            x[rows, column] = np.nan
        huge = np.flatnonzero(
            count_by_row(x, lambda cells: np.abs(cells) > np.float64(LARGEST_VALUE))
        )
        if len(huge):
            raise RowError(
                f"view {name!r}",
                int(huge[0]),
                f"a value is infinite or above {LARGEST_VALUE:g}, and such cells are too many to "
                "pass over, or in a sparse view. Use NaN for a missing reading.",
            )
        cleaned.append(x)
    if places:
        warn(
            f"{total:,} training cells lie far from all others in their column, and are taken as "
            f"empty: {listed(places)}.",
            stacklevel=3,
        )
    return cleaned


def check_no_huge_cells(rows: ViewRows, y: Ints) -> None:
    """Refuse what `fit` would, while the rows still have their own numbers."""
    assert rows.layout is not None
    with warnings.catch_warnings(action="ignore"):
        without_gross_cells(rows.matrices, rows.layout, y, rows.layout.named_cells(None))


def _gross_cells(x: Floats, y: Ints) -> dict[int, Ints]:
    sample = np.sort(x[:: 1 + len(x) // _SAMPLED_ROWS].astype(float), axis=0)
    filled = (sample == sample).sum(axis=0)
    columns = np.arange(x.shape[1])
    cut = (1.5 * _FEW * filled).astype(int)
    low = sample[cut, columns]
    high = sample[np.maximum(filled - 1 - cut, 0), columns]
    lowest = np.fmin.reduce(x).astype(float)
    highest = np.fmax.reduce(x).astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        reach = _GAP * (high - low)
        far = (high > low) & ((lowest < low - reach) | (highest > high + reach))
    far |= (lowest < -LARGEST_VALUE) | (highest > LARGEST_VALUE)
    by_column = {c: np.flatnonzero(_gross(x[:, c].astype(float), y)) for c in columns[far].tolist()}
    return {column: rows for column, rows in by_column.items() if len(rows)}


def _gross(column: Floats, y: Ints) -> Mask:
    huge = np.abs(column) > LARGEST_VALUE
    few = max(1, int(_FEW * len(column)))
    huge &= huge.sum() <= 2 * few
    values = np.sort(column[np.abs(column) <= LARGEST_VALUE])
    few = int(_FEW * len(values))
    if not few or len(np.unique(values)) < _FEWEST_VALUES:
        return np.asarray(huge)
    gaps = np.diff(values)
    # A gap is measured against all that lies inside it, so that a long tail is no fault.
    above = np.flatnonzero(gaps[-few:] > _GAP * (values[-few - 1 : -1] - values[few]))
    below = np.flatnonzero(gaps[:few] > _GAP * (values[-few - 1] - values[1 : few + 1]))
    highest = values[-few - 1 + above[0]] if len(above) else np.inf
    lowest = values[below[-1] + 1] if len(below) else -np.inf
    far = ((column > highest) | (column < lowest)) & (values[-few - 1] > values[few])
    # Far values that mark out a class are what there is to learn.
    counts = np.bincount(y[far], minlength=y.max() + 1)
    sizes = np.bincount(y)
    marks_a_class = (counts >= 3) & (counts > np.maximum(0.2 * sizes, 0.7 * far.sum()))
    return np.asarray(huge | (far & ~(marks_a_class | (counts > sizes / 2))[y]))


def with_empty_columns_left_out(layout: ViewLayout, views: Sequence[Matrix]) -> ViewLayout:
    """Return the layout set never to read a named column that is empty in all training rows."""
    categories = dict(layout.categories)
    names = []
    for name, x, columns in zip(layout.names, views, layout.columns, strict=True):
        if columns and not sparse.issparse(x):
            empty = [c for c in np.flatnonzero(np.isnan(x[0])).tolist() if np.isnan(x[:, c]).all()]
            empty = [column for column in empty if column not in categories.get(name, {})]
            if empty:
                categories[name] = categories.get(name, {}) | dict.fromkeys(empty, EmptyColumn([]))
            names += [columns[column] for column in empty]
    if names:
        warn(f"The column {listed(names)} is empty, and will never be read.", stacklevel=3)
    return (
        replace(
            layout,
            categories=categories,
            left_out=layout.left_out | dict.fromkeys(names, "nothing"),
        )
        if names
        else layout
    )


def name_unused_views(layout: ViewLayout, used: Sequence[int]) -> None:
    if names := [name for view, name in enumerate(layout.names) if view not in used]:
        warn(
            f"The view {listed(names)} is left out: its columns are all constant or empty, or were "
            "left out themselves.",
            stacklevel=3,
        )
