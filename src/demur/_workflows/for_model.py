"""Open files for a model that already exists."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from demur._core.arrays import Floats
from demur._core.checks import RowError
from demur._core.times import times_of
from demur._gate.estimator import GatedEstimator, is_fitted, predictor_of
from demur._store.model_file import load
from demur._tables.dataset import Dataset, Rows
from demur._tables.inputs import Inputs
from demur._tables.roles import check_roles_found
from demur._tables.source import ROLES, Source

Stage = Callable[..., None]  # is told what is being done, and perhaps the share that is done


def load_fitted(path: Path) -> GatedEstimator:
    model: GatedEstimator = load(path)
    if not is_fitted(model):
        raise ValueError(f"{path} holds no fitted MultiViewClassifier or ModelReference.")
    return model


def open_for(
    model: GatedEstimator, inputs: Inputs, roles: Sequence[str], main_alone: bool = False
) -> tuple[Dataset, Source]:
    """Columns named in `inputs` must be there. Those that the model remembers may be absent."""
    asked, predictor = inputs.source, predictor_of(model)
    remembered = replace(predictor.source or Source(), segment=predictor.segment_column)
    located = predictor.scorer.schema.locate(inputs.for_model(remembered), main_alone)
    sheets, picks, source = located.sheets, located.picks, located.source
    check_roles_found(sheets, **{role: getattr(asked, role) for role in roles})
    if "segment" in roles:
        check_roles_found(sheets, segment=source.segment)
    if asked.label and "label" not in roles and not any("label" in s.roles for s in sheets):
        warnings.warn(f"--label {asked.label} matches no column.", stacklevel=1)
    data = [sheets[number] for number in {pick.sheet for pick in picks.values() if pick}]
    lost = source.id and located.needs_ids and not any("id" in s.roles for s in data)
    if lost and sum(sheet.table.named for sheet in data) > 1:
        raise ValueError(
            f"{data[0].table.place} has no id column {source.id!r}, by which this model's files "
            "are joined. Name the one that it has with --id."
        )
    needed = ["id", "time", *["group"] * (roles == ROLES)]  # only certify needs every group
    return Dataset(sheets, picks, [*roles, *located.texts], located.absent, needed), source


def as_input(model: GatedEstimator, rows: Rows, source: Source) -> Any:
    return predictor_of(model).scorer.schema.from_files(rows, source)


def times_in(rows: Rows, source: Source) -> Floats | None:
    with rows_counted_from(1):
        return (
            times_of(rows.texts["time"], f"Column {source.time!r}")
            if "time" in rows.texts
            else None
        )


@contextmanager
def rows_counted_from(first: int) -> Iterator[None]:
    """Restate an estimator's error for people who count a file's rows from 1."""
    try:
        yield
    except RowError as error:
        raise ValueError(f"{error.place}, data row {error.row + first}: {error.cause}") from error
