"""Read the labelled views that `demur fit` and `demur evaluate` start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur._core.arrays import Labels
from demur._core.categories import Categories
from demur._core.checks import check_choice
from demur._tables.dataset import Dataset, Pick, column_names
from demur._tables.inputs import Inputs
from demur._tables.labels import check_training_labels, classes_named_like_gaps, labelled
from demur._tables.roles import Sheet, check_roles_found
from demur._tables.source import ROLES, Source
from demur._tables.survey import with_categories
from demur._views.classifier import MultiViewClassifier
from demur._views.heads.kinds import HEADS
from demur._views.in_files import choose_views, grouping_in_words
from demur._views.layout import Layout, ViewRows
from demur._views.matrices import as_matrix


@dataclass(frozen=True)
class Study:
    rows: ViewRows
    y: Labels
    ids: Labels | None
    groups: Labels | None
    segment: Labels | None
    source: Source
    dataset: Dataset
    grouping: str  # how the views were chosen


def unfitted(head: str, alpha: float, seed: int, believe: list[str] | None) -> MultiViewClassifier:
    check_choice("--head", head, HEADS)
    return MultiViewClassifier(head=head, alpha=alpha, random_state=seed, believe=believe or None)


def read_study(inputs: Inputs, patterns: Sequence[str], na_is_class: bool | None) -> Study:
    sheets, source = replace(inputs, splits=("train", "val", "test")).sheets(["label"])
    check_roles_found(
        sheets, id=source.id, label=source.label, group=source.group, segment=source.segment
    )
    sheets, left_out = with_categories(sheets)
    picks = choose_views(sheets, patterns)
    dataset = Dataset(sheets, dict(picks), ROLES)
    rows = dataset.whole()
    rows = labelled(rows, classes_named_like_gaps(rows, na_is_class))
    check_training_labels(rows.texts["label"])
    layout = _layout(sheets, picks, bool(patterns))
    n_files = len({pick.sheet for pick in picks.values()})
    source = replace(
        source,
        file_per_view=n_files > 1 or not any(layout.columns),
        ignore=[*source.ignore, *left_out],
    )
    views = [as_matrix(rows.parts[name], name, {}) for name in picks]
    ids = rows.texts.get("id")
    return Study(
        ViewRows(views, None, layout),
        dataset.as_stored("label", rows.texts["label"]),
        None if ids is None else dataset.as_stored("id", ids),
        rows.texts.get("group"),
        rows.texts.get("segment"),
        source,
        dataset,
        grouping_in_words(sheets, picks, bool(patterns)),
    )


def _layout(sheets: Sequence[Sheet], picks: dict[str, Pick], by_pattern: bool) -> Layout:
    columns = [column_names(sheets, pick) for pick in picks.values()]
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
        list(picks), widths, columns, categories={v: c for v, c in categories.items() if c}
    )
    files = {pick.sheet for pick in picks.values()}
    if by_pattern and len(files) == 1 and not any(columns):
        features = sheets[files.pop()].features
        positions = [np.searchsorted(features, pick.columns) for pick in picks.values()]
        return replace(layout, positions=positions, table_width=len(features))
    taken = [[(pick.sheet, column) for column in pick.columns] for pick in picks.values()]
    place = {key: at for at, key in enumerate(sorted({key for own in taken for key in own}))}
    if len(place) < sum(widths):  # positions are how a layout knows that views share columns
        positions = [np.array([place[key] for key in own]) for own in taken]
        return replace(layout, positions=positions, table_width=len(place))
    return layout
