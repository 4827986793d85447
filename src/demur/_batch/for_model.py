"""Open files for a model that already exists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from demur._core.checks import RowError
from demur._gate.assessment import Assessment
from demur._reference.estimator import ModelReference
from demur._store.model_file import load
from demur._tables.dataset import Dataset, Rows
from demur._tables.inputs import Inputs
from demur._tables.outputs_in_files import find_outputs
from demur._tables.roles import assign_roles, check_roles_found
from demur._tables.source import Source
from demur._tables.views_in_files import find_views
from demur._views.classifier import MultiViewClassifier

Model: TypeAlias = MultiViewClassifier | ModelReference


def load_fitted(path: Path) -> Model:
    model = load(path)
    if not isinstance(model, MultiViewClassifier | ModelReference) or not hasattr(
        model, "classes_"
    ):
        raise ValueError(f"{path} holds no fitted MultiViewClassifier or ModelReference.")
    return model


def open_for(model: Model, inputs: Inputs, roles: Sequence[str]) -> tuple[Dataset, Source]:
    """Columns named in `inputs` must be there. Those that the model remembers may be absent."""
    asked, source = inputs.source, inputs.source.over(model)
    inputs = replace(inputs, source=source)
    picks: Any
    if isinstance(model, MultiViewClassifier):
        known = [name for own in model._layout.columns for name in own or []]
        sheets, source = assign_roles(inputs.tables(known), inputs.label_tables(), source)
        picks = find_views(sheets, model._layout, source)
    else:
        classes = [str(label) for label in model.classes_.tolist()]
        columns = source.class_columns or classes
        tables = inputs.tables(columns, logits=bool(model.logits))
        sheets, source = assign_roles(tables, inputs.label_tables(), source)
        names = model._state.keys or [f"model{i + 1}" for i in range(model._state.n_models)]
        picks = find_outputs(sheets, names, columns, classes)
    named = {role: getattr(asked, role) for role in roles}
    check_roles_found(sheets, **named)
    return Dataset(sheets, picks, roles, isinstance(model, MultiViewClassifier)), source


def assess_rows(model: Model, rows: Rows, rows_before: int = 0) -> Assessment:
    if isinstance(model, MultiViewClassifier):
        return model._assess(model._extract(rows.parts))
    with rows_counted_from(rows_before + 1):
        return model._assess(rows.parts)


@contextmanager
def rows_counted_from(first: int) -> Iterator[None]:
    """Restate an estimator's error for people who count a file's rows from 1."""
    try:
        yield
    except RowError as error:
        raise ValueError(f"{error.place}, data row {error.row + first}: {error.cause}") from error
