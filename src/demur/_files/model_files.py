"""Read files by the layout of a model that already exists."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from demur._data.encoders.written import written_cells
from demur._data.layout import Layout
from demur._data.matrices import as_matrix
from demur._data.output_layout import OutputLayout
from demur._data.rows import Rows
from demur._data.source import ROLES, Source
from demur._data.view_layout import ViewLayout, ViewRows
from demur._files.dataset import Batch, Dataset
from demur._files.inputs import Inputs
from demur._files.outputs import (
    ABSENT_MODEL,
    answer_column_names,
    answers_in,
    answers_or_outputs,
    find_answers,
    find_outputs,
    reading_answers,
)
from demur._files.roles import check_roles_found
from demur._files.views import find_views, reading_categories, reading_written

R = TypeVar("R", bound=Rows)
_MOST_SPARE = 100  # columns


@dataclass(frozen=True)
class ModelFiles:
    layout: Layout
    dataset: Dataset
    source: Source

    def given(self, batch: Batch) -> Any:
        """Return X, as the estimator takes it."""
        if isinstance(self.layout, OutputLayout):
            return answers_or_outputs(batch.parts, self.layout.classes, self.source)
        assert isinstance(self.layout, ViewLayout)
        return view_rows(self.layout, batch)

    def rows(self, batch: Batch) -> Rows:
        return with_roles_of(batch, self.layout.read(self.given(batch)), self.source)


def view_rows(layout: ViewLayout, batch: Batch) -> ViewRows:
    views = {name: as_matrix(x, name, {}) for name, x in batch.parts.items() if x is not None}
    n_rows = next(iter(views.values())).shape[0]
    texts = None
    if layout.written:
        present = [column for column in layout.written if column.role in batch.texts]
        texts = written_cells(
            layout.written, {column.name: batch.texts[column.role] for column in present}, n_rows
        )
    return ViewRows(layout.completed(views, n_rows), texts=texts)


def with_roles_of(batch: Batch, rows: R, source: Source) -> R:
    return replace(
        rows,
        id=batch.texts.get("id"),
        group=batch.texts.get("group"),
        segment=batch.texts.get("segment"),
        segment_column=source.segment,
        device=batch.texts.get("device"),
        time=batch.times(source),
    )


def open_for(
    layout: Layout, inputs: Inputs, roles: Sequence[str], main_alone: bool = False
) -> ModelFiles:
    """`inputs` have the model's memory. Only the columns that were named must be there."""
    if isinstance(layout, OutputLayout):
        dataset, source = _find_outputs(layout, inputs, main_alone)
    else:
        assert isinstance(layout, ViewLayout)
        dataset, source = _find_views(layout, inputs)

    sheets = dataset.sheets
    asked = inputs.given or inputs.source
    check_roles_found(sheets, **{role: getattr(asked, role) for role in roles})
    if "segment" in roles:
        check_roles_found(sheets, segment=source.segment)
    if asked.label and "label" not in roles and not any("label" in sheet.roles for sheet in sheets):
        warnings.warn(f"--label {asked.label} matches no column.", stacklevel=1)
    if source.id and (source.file_per_view or isinstance(layout, OutputLayout)):
        _check_joinable(dataset, source.id)

    # Only certify, which reads every role, needs every row's group.
    never_empty = ["id", "time", "group"] if roles == ROLES else ["id", "time"]
    dataset = replace(dataset, roles=[*roles, *dataset.roles], never_empty=never_empty)
    return ModelFiles(layout, dataset, source)


def _check_joinable(dataset: Dataset, id_column: str) -> None:
    numbers = {pick.sheet for pick in dataset.picks.values() if pick}
    sheets = [dataset.sheets[number] for number in numbers]
    has_ids = any("id" in sheet.roles for sheet in sheets)
    if not has_ids and sum(sheet.table.named for sheet in sheets) > 1:
        raise ValueError(
            f"{sheets[0].table.place} has no id column {id_column!r}, by which this model's files "
            "are joined. Name the one that it has with --id."
        )


def _find_views(layout: ViewLayout, inputs: Inputs) -> tuple[Dataset, Source]:
    known = [name for names in layout.columns for name in names or []] + layout.text_columns
    sheets, source = replace(inputs, has_signals=bool(layout.signals)).sheets(known)
    sheets, text_roles = reading_written(sheets, layout.written)
    picks = find_views(sheets, layout, source)
    return Dataset(reading_categories(sheets, picks, layout), picks, text_roles), source


def _find_outputs(layout: OutputLayout, inputs: Inputs, main_alone: bool) -> tuple[Dataset, Source]:
    main = layout.names[layout.main]
    columns = inputs.source.class_columns or layout.class_names
    sheets, source = inputs.sheets(columns, logits=layout.logits)
    answers = source.answers or answers_in(sheets, main, layout.names)
    if answers:
        picks = find_answers(sheets, answers, main)
        sheets = reading_answers(sheets, picks, layout.class_names)
        present = {name: pick for name, pick in picks.items() if pick}
        answers = answers | answer_column_names(sheets, present)
        for pick in present.values():  # what the model said is no true label
            if sheets[pick.sheet].roles.get("label") == pick.columns[0]:
                del sheets[pick.sheet].roles["label"]
    else:
        only_needed = main if main_alone or not layout.needs_every_model else None
        picks = find_outputs(sheets, layout.names, columns, layout.class_names, only_needed)
    return Dataset(sheets, picks, [], ABSENT_MODEL), replace(source, answers=answers)


def with_spare_columns(dataset: Dataset) -> tuple[Dataset, dict[str, str]]:
    """Read also the columns of text that the model does not. Return each one's role."""
    sheets = []
    role_of: dict[str, str] = {}
    for number, sheet in enumerate(dataset.sheets):
        table = sheet.table
        used = {*sheet.roles.values(), *table.nameless}
        for pick in dataset.picks.values():
            if pick and pick.sheet == number:
                used.update(pick.columns)
        others = [at for at in range(len(table.columns)) if at not in used][:_MOST_SPARE]
        roles = dict(sheet.roles)
        if others and table.named and (sheet.features or "label" in sheet.roles):
            new = [at for at in table.wordy(others) if table.columns[at] not in role_of]
            for at in new:
                role_of[table.columns[at]] = f"value of {table.columns[at]}"
                roles[role_of[table.columns[at]]] = at
        sheets.append(replace(sheet, roles=roles))
    return replace(dataset, sheets=sheets, roles=[*dataset.roles, *role_of.values()]), role_of
