"""Read the labelled views that `demur fit` and `demur evaluate` start from."""

import glob
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels
from demur._data.categories import Categories, note_left_out
from demur._data.encoders.written import TextColumn, kind_of_written
from demur._data.hidden_groups import refuse_hidden_groups
from demur._data.identifiers import without_identifiers
from demur._data.signal_shapes import check_shape
from demur._data.source import ROLES, Source
from demur._data.view_layout import ViewLayout, ViewRows
from demur._files.dataset import Batch, Dataset, Pick, column_names
from demur._files.id_columns import id_columns_in, reading_id_columns
from demur._files.inputs import Inputs
from demur._files.labels import (
    check_training_labels,
    classes_named_like_gaps,
    labelled_mask,
    plainly_numbered,
)
from demur._files.model_files import view_rows, with_roles_of
from demur._files.roles import Sheet, check_roles_found
from demur._files.survey import with_categories
from demur._files.views import choose_views, grouping_in_words, reading_written, written_in_views


@dataclass(frozen=True)
class Study:
    rows: ViewRows  # those that have a label
    y: Labels
    source: Source
    dataset: Dataset
    grouping: str  # how the views were chosen
    unlabelled: Batch
    id_columns: dict[str, Labels]  # that have no role, and so may name groups

    def to_certify_on(
        self, held_out: Ints, layout: ViewLayout, seed: int
    ) -> tuple[ViewRows, Labels]:
        """Return the held-out rows and their labels, with None for unlabelled ones.

        Unlabelled rows are held out at the same rate, to show whether the labels are fair.
        """
        rows = self.rows.take(held_out)
        y = self.y[held_out]
        n_unlabelled = len(self.unlabelled.texts["label"])
        n_more = n_unlabelled * len(held_out) // len(self.y)
        if not n_more:
            return rows, y
        times = self.unlabelled.times(self.source)
        order = (
            np.random.default_rng(seed).permutation(n_unlabelled)
            if times is None
            else np.argsort(times)
        )
        more = with_roles_of(
            self.unlabelled, view_rows(layout, self.unlabelled, self.dataset), self.source
        )
        return rows.followed_by(more.take(order[-n_more:])), np.r_[
            y.astype(object), [None] * n_more
        ]


def read_study(
    inputs: Inputs,
    patterns: Sequence[str],
    na_is_class: bool | None,
    believe: Any,
    encoded: Collection[str],
) -> Study:
    settled = [*inputs.source.ignore, *map(glob.escape, believe or ())]
    study = _read(inputs, patterns, na_is_class, encoded, settled)
    before = study.rows.layout
    assert before is not None
    layout, rows = without_identifiers(before, study.rows, study.y, believe)
    codes = np.unique(study.y, return_inverse=True)[1]
    refuse_hidden_groups(study.id_columns, codes, rows.matrices, may_be_features=True)
    names = [name for name in layout.left_out if name not in before.left_out]
    if not names or patterns or not all(before.columns):
        return replace(study, rows=rows)
    # They are passed over from the start, so that later files need not have them.
    source = replace(inputs.source, ignore=[*inputs.source.ignore, *names])
    study = _read(
        replace(inputs, source=source, given=inputs.source), patterns, na_is_class, encoded, settled
    )
    assert study.rows.layout is not None
    layout = replace(study.rows.layout, left_out=layout.left_out)
    return replace(study, rows=replace(study.rows, layout=layout))


def _read(
    inputs: Inputs,
    patterns: Sequence[str],
    na_is_class: bool | None,
    encoded: Collection[str],
    settled: Collection[str],
) -> Study:
    sheets, source = replace(inputs, splits=("train", "val", "test")).sheets(["label"])
    check_roles_found(sheets, **source.by_role)
    sheets, others = with_categories(sheets, encoded)
    written, left_out = _written(sheets, others, encoded)
    unread = [sheets[number].table.columns[at] for number, at in others]
    if patterns:  # then they say all that is read
        written, patterns = written_in_views(sheets, written, patterns)
        sheets = sheets if patterns else [replace(sheet, features=[]) for sheet in sheets]
    if written and not any(sheet.features for sheet in sheets):  # a layout needs one view
        position = unread.index(written[0].name)
        number, at = others[position]
        sheets[number] = replace(sheets[number], features=[at], coders={at: Categories([])})
        del unread[position]
    sheets, roles = reading_written(sheets, written)
    picks = choose_views(sheets, patterns)
    dataset = Dataset(sheets, dict(picks), [*ROLES, *roles])
    dataset = reading_id_columns(dataset, settled)
    rows = plainly_numbered(dataset.whole())
    known = labelled_mask(rows, classes_named_like_gaps(rows, na_is_class))
    unlabelled = rows.take(np.flatnonzero(~known))
    rows = rows if known.all() else rows.take(np.flatnonzero(known))
    check_training_labels(rows.texts["label"])
    layout = replace(_layout(sheets, picks, bool(patterns)), written=written, left_out=left_out)
    n_files = len({pick.sheet for pick in picks.values()})
    source = replace(
        source,
        recording=next(filter(None, (sheet.table.recording for sheet in sheets)), None),
        file_per_view=n_files > 1 or not any(layout.columns),
        ignore=[*source.ignore, *unread],
    )
    views = with_roles_of(rows, replace(view_rows(layout, rows, dataset), layout=layout), source)
    if views.id is not None:
        views = replace(views, id=dataset.as_stored("id", views.id))
    return Study(
        rows=views,
        y=dataset.as_stored("label", rows.texts["label"]),
        source=source,
        dataset=dataset,
        grouping=grouping_in_words(sheets, picks, bool(patterns)),
        unlabelled=unlabelled,
        id_columns=id_columns_in(rows),
    )


def _written(
    sheets: Sequence[Sheet], places: list[tuple[int, int]], encoded: Collection[str]
) -> tuple[list[TextColumn], dict[str, str]]:
    """Return the columns that encoders read, and what those that are left out hold."""
    written = list[TextColumn]()
    left_out = dict[str, str]()
    for number, at in places:
        name = sheets[number].table.columns[at]
        table = sheets[number].table
        kind = None
        holds = "text under a name that another file has too"
        if (
            sum(
                sheet.table.find(name) is not None
                for sheet in sheets
                if sheet.table.named or not table.named
            )
            == 1
        ):
            cells = [cell for block in table.read([], [at]) for cell in block.texts[:, 0]]
            kind, holds = kind_of_written(name, cells, name in encoded)
        if kind:
            written.append(TextColumn(name, kind))
        else:
            note_left_out(f"{name!r} of {table.place}", left_out.setdefault(name, holds))
    return written, left_out


def _layout(sheets: Sequence[Sheet], picks: dict[str, Pick], by_pattern: bool) -> ViewLayout:
    shapes = {name: sheets[pick.sheet].table.shape_of(pick.columns) for name, pick in picks.items()}
    signals = {name: shape for name, shape in shapes.items() if shape}
    for name, shape in signals.items():
        check_shape(f"The view {name!r}", shape, shape)
    columns = [
        None if name in signals else column_names(sheets, pick) for name, pick in picks.items()
    ]
    categories = {
        name: {
            position: coder
            for position, column in enumerate(pick.columns)
            if isinstance(coder := sheets[pick.sheet].coders.get(column), Categories)
        }
        for name, pick in picks.items()
    }
    widths = [len(pick.columns) for pick in picks.values()]
    layout = ViewLayout(
        list(picks),
        widths,
        columns,
        categories={v: c for v, c in categories.items() if c},
        signals=signals,
    )
    files = {pick.sheet for pick in picks.values()}
    if by_pattern and len(files) == 1 and not any(columns) and not signals:
        features = sheets[files.pop()].features
        positions: list[Ints] = [np.searchsorted(features, pick.columns) for pick in picks.values()]
        return replace(layout, positions=positions, table_width=len(features))
    taken = [[(pick.sheet, column) for column in pick.columns] for pick in picks.values()]
    place = {key: at for at, key in enumerate(sorted({key for keys in taken for key in keys}))}
    if len(place) < sum(widths):  # positions are how a layout knows that views share columns
        positions = [np.array([place[key] for key in keys]) for keys in taken]
        return replace(layout, positions=positions, table_width=len(place))
    return layout
