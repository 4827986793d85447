"""From the rows that `fit` is given to the views, splits and encoders that it works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Matrix, is_constant
from demur._core.checks import encode_groups
from demur._core.fitted_rows import FittedGroups, FittedRows, FittedTimes
from demur._core.notes import warn
from demur._core.repeats import Repeats, row_digests
from demur._core.time_series import Timeline, follow_their_neighbours
from demur._data.times import as_times
from demur._data.view_layout import ViewLayout, ViewRows
from demur._gate.logs import ORDER_AS_TIME
from demur._views.encoding import Encoding, fit_encoding
from demur._views.training_rows import (
    name_unused_views,
    with_empty_columns_left_out,
    without_gross_cells,
)


@dataclass(frozen=True)
class Prepared:
    encoding: Encoding
    used: list[int]  # a constant view is left out altogether, so that it changes nothing
    views: list[Matrix]
    fitted: FittedRows
    units: Ints
    timeline: Timeline | None


def prepare_to_fit(
    layout: ViewLayout,
    rows: ViewRows,
    y: Ints,
    believe: Any,
    pretrained: Mapping[str, Any],
    rng: np.random.Generator,
) -> Prepared:
    layout = with_empty_columns_left_out(layout, rows.matrices)
    groups = rows.group
    views = without_gross_cells(rows.matrices, layout, y, layout.named_cells(believe, strict=False))
    varied = [view for view, x in enumerate(views) if not is_constant(x)] or [0]
    compared = rows.plainly_spelt().to_compare(views_to_compare(layout, varied))
    repeats = Repeats.among(row_digests(compared), compared, y)
    units = repeats.units(encode_groups(groups, len(y)))
    if len(np.unique(units)) < 2:
        raise ValueError("All rows are in one group, which leaves none to hold out.")
    fitted = FittedRows.of(repeats)
    timeline = None
    if groups is not None:
        fitted = replace(fitted, groups=FittedGroups.of(groups))
    if rows.time is not None:
        times = as_times(rows.time)
        timeline = Timeline.of(times, y, units)
        fitted = replace(fitted, times=FittedTimes.of(times, y))
    elif groups is None and is_log(views, y, units):
        warn(ORDER_AS_TIME, stacklevel=3)
        timeline = Timeline.of(np.arange(len(y), dtype=float), y, units)
        fitted = replace(fitted, order_is_time=True)
    apart = timeline.equal_blocks(10) if timeline else units
    encoding, made = fit_encoding(layout, rows, y, apart, pretrained, rng)
    encoding.believed(believe)  # refuses unknown names before the long work
    views = [*(views[view] for view in encoding.plain), *made]
    used = varied
    if made:
        used = [view for view, x in enumerate(views) if not is_constant(x)] or [0]
    name_unused_views(encoding.layout, used)
    return Prepared(encoding, used, [views[view] for view in used], fitted, units, timeline)


def is_log(views: Sequence[Matrix], y: Ints, units: Ints) -> bool:
    """Whether the rows are in order of time. A copy beside its record shows no such thing."""
    rows = np.sort(np.unique(units, return_index=True)[1])
    if len(rows) < len(y):
        views = [x[rows] for x in views]
        y = y[rows]
    return follow_their_neighbours(views, y)


def timeline_of(rows: ViewRows, y: Ints, units: Ints) -> Timeline | None:
    """Return the timeline by which rows are split, if they have times or are plainly a log."""
    if rows.time is not None:
        return Timeline.of(as_times(rows.time), y, units)
    if rows.group is None and is_log(rows.matrices, y, units):
        warn(ORDER_AS_TIME, stacklevel=4)
        return Timeline.of(np.arange(len(y), dtype=float), y, units)
    return None


def views_to_compare(layout: ViewLayout, used: Sequence[int]) -> Sequence[int]:
    """Return the given views by which a row is known again."""
    return range(len(layout.names)) if layout.written or layout.signals else used


def windows_of(rows: ViewRows) -> list[Floats]:
    assert rows.layout
    shapes = rows.layout.signals.items()
    names = rows.layout.names
    return [rows.matrices[names.index(view)].reshape(-1, *shape) for view, shape in shapes]
