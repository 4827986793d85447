"""Read the labelled views that `demur fit` and `demur evaluate` start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.categories import Categories, note_left_out
from demur._core.checks import check_choice
from demur._inputs.encoders.written import Written, kind_of_written
from demur._inputs.signal_shapes import check_shape
from demur._tables.dataset import Dataset, Pick, Rows, column_names
from demur._tables.inputs import Inputs
from demur._tables.labels import check_training_labels, classes_named_like_gaps, labelled_mask
from demur._tables.roles import Sheet, check_roles_found
from demur._tables.source import ROLES, Source
from demur._tables.survey import with_categories
from demur._views.classifier import MultiViewClassifier
from demur._views.heads.kinds import HEADS
from demur._views.identifiers import without_identifiers
from demur._views.in_files import choose_views, grouping_in_words, reading_written, written_in_views
from demur._views.layout import Layout, ViewRows
from demur._views.schema import ViewSchema
from demur._workflows.for_model import times_in


@dataclass(frozen=True)
class Study:
    rows: ViewRows
    y: Labels
    ids: Labels | None
    groups: Labels | None
    segment: Labels | None
    time: Floats | None
    source: Source
    dataset: Dataset
    grouping: str  # how the views were chosen
    unlabelled: Rows


def unfitted(
    head: str, alpha: float, seed: int, believe: list[str] | None, encoders: list[str] | None
) -> MultiViewClassifier:
    check_choice("--head", head, HEADS)
    named = dict(given.partition("=")[::2] for given in encoders or [])
    if not all([*named, *named.values()]):
        raise ValueError(
            "--encoder takes COLUMN=MODEL, as in text=sentence-transformers/all-MiniLM-L6-v2."
        )
    return MultiViewClassifier(
        head=head, alpha=alpha, random_state=seed, believe=believe or None, encoder=named or None
    )


def read_study(
    inputs: Inputs, patterns: Sequence[str], na_is_class: bool | None, believe: Any
) -> Study:
    study = _read(inputs, patterns, na_is_class)
    before = study.rows.layout
    assert before is not None
    layout, rows = without_identifiers(before, study.rows, study.y, believe)
    names = [name for name in layout.left_out if name not in before.left_out]
    if not names or patterns or not all(before.columns):
        return replace(study, rows=rows)
    # They are passed over from the start, so that later files need not have them.
    source = replace(inputs.source, ignore=[*inputs.source.ignore, *names])
    study = _read(replace(inputs, source=source, given=inputs.source), patterns, na_is_class)
    assert study.rows.layout is not None
    layout = replace(study.rows.layout, left_out=layout.left_out)
    return replace(study, rows=replace(study.rows, layout=layout))


def _read(inputs: Inputs, patterns: Sequence[str], na_is_class: bool | None) -> Study:
    sheets, source = replace(inputs, splits=("train", "val", "test")).sheets(["label"])
    check_roles_found(sheets, **source.by_role)
    sheets, others = with_categories(sheets)
    written, left_out = _written(sheets, others)
    unread = [sheets[number].table.columns[at] for number, at in others]
    if patterns:  # then they say all that is read
        written, patterns = written_in_views(sheets, written, patterns)
        sheets = sheets if patterns else [replace(sheet, features=[]) for sheet in sheets]
    if written and not any(sheet.features for sheet in sheets):  # a layout needs one view
        number, at = others[position := unread.index(written[0].name)]
        sheets[number] = replace(sheets[number], features=[at], coders={at: Categories([])})
        del unread[position]
    sheets, roles = reading_written(sheets, written)
    picks = choose_views(sheets, patterns)
    dataset = Dataset(sheets, dict(picks), [*ROLES, *roles])
    rows = dataset.whole()
    known = labelled_mask(rows, classes_named_like_gaps(rows, na_is_class))
    unlabelled = rows.take(np.flatnonzero(~known))
    rows = rows if known.all() else rows.take(np.flatnonzero(known))
    check_training_labels(rows.texts["label"])
    layout = replace(_layout(sheets, picks, bool(patterns)), written=written, left_out=left_out)
    n_files = len({pick.sheet for pick in picks.values()})
    source = replace(
        source,
        file_per_view=n_files > 1 or not any(layout.columns),
        ignore=[*source.ignore, *unread],
    )
    ids = rows.texts.get("id")
    return Study(
        replace(ViewSchema(layout).from_files(rows, source), layout=layout),
        dataset.as_stored("label", rows.texts["label"]),
        None if ids is None else dataset.as_stored("id", ids),
        rows.texts.get("group"),
        rows.texts.get("segment"),
        times_in(rows, source),
        source,
        dataset,
        grouping_in_words(sheets, picks, bool(patterns)),
        unlabelled,
    )


def _written(
    sheets: Sequence[Sheet], places: list[tuple[int, int]]
) -> tuple[list[Written], dict[str, str]]:
    """Return the columns that encoders read, and what those that are left out hold."""
    written, left_out = list[Written](), dict[str, str]()
    for number, at in places:
        name, table = sheets[number].table.columns[at], sheets[number].table
        kind, holds = None, "text under a name that another file has too"
        if (
            sum(
                sheet.table.find(name) is not None
                for sheet in sheets
                if sheet.table.named or not table.named
            )
            == 1
        ):
            cells = [cell for block in table.read([], [at]) for cell in block.texts[:, 0]]
            kind, holds = kind_of_written(name, cells)
        if kind:
            written.append(Written(name, kind))
        else:
            note_left_out(f"{name!r} of {table.place}", left_out.setdefault(name, holds))
    return written, left_out


def _layout(sheets: Sequence[Sheet], picks: dict[str, Pick], by_pattern: bool) -> Layout:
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
    layout = Layout(
        list(picks),
        widths,
        columns,
        categories={v: c for v, c in categories.items() if c},
        signals=signals,
    )
    files = {pick.sheet for pick in picks.values()}
    if by_pattern and len(files) == 1 and not any(columns) and not signals:
        features = sheets[files.pop()].features
        positions = [np.searchsorted(features, pick.columns) for pick in picks.values()]
        return replace(layout, positions=positions, table_width=len(features))
    taken = [[(pick.sheet, column) for column in pick.columns] for pick in picks.values()]
    place = {key: at for at, key in enumerate(sorted({key for own in taken for key in own}))}
    if len(place) < sum(widths):  # positions are how a layout knows that views share columns
        positions = [np.array([place[key] for key in own]) for own in taken]
        return replace(layout, positions=positions, table_width=len(place))
    return layout
