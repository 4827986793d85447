"""Read files by the layout of a model that already exists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.spelling import folded
from demur._data.answer_layout import AnswerLayout
from demur._data.encoders.written import written_cells
from demur._data.layout import Layout
from demur._data.matrices import as_matrix
from demur._data.output_layout import ModelLayout, OutputLayout
from demur._data.rows import Rows
from demur._data.source import ROLES, Source
from demur._data.view_layout import ViewLayout, ViewRows
from demur._files.answer_logs import (
    answer_dataset,
    answers_in,
    answers_of,
    column_names_of,
    find_answers,
    reading_probabilities,
)
from demur._files.dataset import Batch, Dataset
from demur._files.formats.nested import with_path_columns
from demur._files.inputs import Inputs
from demur._files.log_columns import probability_columns
from demur._files.outputs import ABSENT_MODEL, find_outputs
from demur._files.roles import check_roles_found, named_columns
from demur._files.views import find_views, reading_categories, reading_written

R = TypeVar("R", bound=Rows)
_MOST_SPARE = 100  # columns
_SHOWN = "shown column "  # begins the role of each
_AS_SENT = "category column "


@dataclass(frozen=True)
class ModelFiles:
    layout: Layout
    dataset: Dataset
    source: Source

    def given(self, batch: Batch) -> Any:
        """Return X, as the estimator takes it."""
        if self.source.answers:
            return answers_of(batch, self.dataset, self.source.answers)
        if isinstance(self.layout, ModelLayout):
            return dict(batch.parts)
        assert isinstance(self.layout, ViewLayout)
        return view_rows(self.layout, batch, self.dataset)

    def rows(self, batch: Batch) -> Rows:
        rows = with_roles_of(batch, self.layout.read(self.given(batch)), self.source)
        context = {
            role.removeprefix(_SHOWN): cells
            for role, cells in batch.texts.items()
            if role.startswith(_SHOWN)
        }
        folders = (_folder_of(_SHOWN + name, self.dataset) for name in context)
        return replace(rows, context=context, folder=rows.folder or next(folders, None))

    def with_probabilities(self, ignored: Sequence[str]) -> "ModelFiles":
        """Return the files set to read any columns prob_CLASS beside the answers, but `ignored`."""
        if not isinstance(self.layout, AnswerLayout):
            return self
        main = self.layout.names[self.layout.main]
        pick = self.dataset.picks[main]
        assert pick is not None
        sheet = self.dataset.sheets[pick.sheet]
        others = [
            at
            for at, name in enumerate(sheet.table.columns)
            if at not in (*pick.columns, *sheet.roles.values())
            and not any(fnmatchcase(folded(name), folded(pattern)) for pattern in ignored)
        ]
        names = probability_columns(sheet.table, others, self.layout.class_list.names).values()
        models = {name: self.dataset.picks[name] for name in self.source.answers or {}}
        dataset = reading_probabilities(replace(self.dataset, picks=models), main, names)
        return replace(self, dataset=dataset)

    def showing(self, names: Sequence[str]) -> "ModelFiles":
        """Return the files set to read these columns too, as the context of their rows."""
        sheets = [
            replace(sheet, table=with_path_columns(sheet.table, names), roles=dict(sheet.roles))
            for sheet in self.dataset.sheets
        ]
        for name in names:
            holder = next((s for s in sheets if s.table.find(name) is not None), sheets[0])
            if holder.table.find(name) is None:
                raise ValueError(
                    f"{holder.table.place} lacks the column {name!r}, which is to be shown. Name "
                    'another with --show, or none with --show "".'
                )
            holder.roles[_SHOWN + name] = named_columns(holder, [name])[0]
        roles = [*self.dataset.roles, *(_SHOWN + name for name in names)]
        return replace(self, dataset=replace(self.dataset, sheets=sheets, roles=roles))


def view_rows(layout: ViewLayout, batch: Batch, dataset: Dataset) -> ViewRows:
    views = {name: as_matrix(x, name, {}) for name, x in batch.parts.items() if x is not None}
    n_rows = next(iter(views.values())).shape[0]
    texts = None
    as_sent: dict[str, Labels] = {}
    present = [column for column in layout.written if column.role in batch.texts]
    folders = {column.name: _folder_of(column.role, dataset) for column in present}
    if layout.written:
        columns = {column.name: batch.texts[column.role] for column in present}
        texts, as_sent = written_cells(layout.written, columns, n_rows, folders)
    sent = {
        (view, at): batch.texts[f"{_AS_SENT}{at} of {view}"]
        for view, at in layout.category_names
        if f"{_AS_SENT}{at} of {view}" in batch.texts
    }
    folder = next((folders[name] for name in as_sent), None)
    as_sent = layout.unknown_categories(views, sent) | as_sent
    return ViewRows(layout.completed(views, n_rows), texts=texts, as_sent=as_sent, folder=folder)


def _folder_of(role: str, dataset: Dataset) -> str:
    """Return where the paths in a column start."""
    return next(sheet.table.folder for sheet in dataset.sheets if role in sheet.roles)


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
    """Open files by a model's layout, to read its columns and these roles.

    `inputs` include what the model remembers of its files. Only the columns that the user named
    must be there.
    """
    inputs = replace(inputs, takes_own_ids="id" in roles)
    if isinstance(layout, ModelLayout):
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
        warn(f"--label {asked.label} matches no column.")
    if source.id and (source.file_per_view or isinstance(layout, ModelLayout)):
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
    for view, at in layout.category_names:
        if pick := picks[view]:
            text_roles.append(f"{_AS_SENT}{at} of {view}")
            sheets[pick.sheet].roles[text_roles[-1]] = pick.columns[at]
    return Dataset(reading_categories(sheets, picks, layout), picks, text_roles), source


def _find_outputs(layout: ModelLayout, inputs: Inputs, main_alone: bool) -> tuple[Dataset, Source]:
    remembered = inputs.source
    main = layout.names[layout.main]
    known = [name for names in (remembered.answers or {}).values() for name in names]
    known += filter(None, (layout.prediction, layout.confidence))
    class_columns = []
    if isinstance(layout, OutputLayout):
        class_columns = remembered.class_columns or layout.class_names
    sheets, source = inputs.sheets(
        [*known, *class_columns] or ["label"],
        logits=isinstance(layout, OutputLayout) and layout.logits,
    )
    if answers := source.answers or answers_in(sheets, layout):
        picks = find_answers(sheets, answers, layout)
        answers = answers | column_names_of(sheets, picks)
        dataset = answer_dataset(sheets, picks, [])
        if isinstance(layout, AnswerLayout):
            dataset = reading_probabilities(dataset, main, layout.probability_columns)
        return dataset, replace(source, answers=answers)
    if not isinstance(layout, OutputLayout):
        table = sheets[0].table
        raise ValueError(
            f"{table.place} has the columns {listed(table.columns)}. This model takes answers: "
            f"label and confidence, or {main}_answer and {main}_logprob."
        )
    only_needed = main if main_alone or not layout.needs_every_model else None
    picks = find_outputs(sheets, layout.names, class_columns, layout.class_names, only_needed)
    return Dataset(sheets, picks, [], ABSENT_MODEL), source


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
