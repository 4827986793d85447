"""Which columns of which files are each model's output, aligned by class."""

from collections.abc import Sequence

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._tables.dataset import Pick
from demur._tables.labels import matched
from demur._tables.roles import Sheet
from demur._tables.table import folded
from demur._tables.views_in_files import files_by_name, named_columns, names_of_files, with_data


def choose_outputs(sheets: Sequence[Sheet]) -> tuple[dict[str, Pick], list[str] | None]:
    """Return each model's columns, and their names if any file has a header."""
    data = with_data(sheets)
    named = [sheet for sheet in data.values() if sheet.table.named]
    names = [named[0].table.columns[column] for column in named[0].features] if named else None
    for sheet in named[1:]:
        if len(sheet.features) != len(names or []):
            columns = [sheet.table.columns[column] for column in sheet.features]
            raise ValueError(
                f"{sheet.table.place} has the columns {listed(columns)}, but "
                f"{named[0].table.place} has {listed(names or [])}. Pass over those that are no "
                "class with --ignore."
            )
    picks = [_pick(number, sheet, names, names or []) for number, sheet in data.items()]
    return dict(zip(names_of_files(data), picks, strict=True)), names


def choose_classes(
    given: list[str], columns: list[str] | None, width: int, labels: Labels
) -> list[str]:
    """Return the class of each column. A lone column is the second of two classes."""
    if given and len(given) != max(width, 2):
        raise ValueError(f"--classes names {len(given)} classes, but there are {width} columns.")
    if columns and width > 1 and (not given or sorted(given) == sorted(columns)):
        return columns
    if given:
        return given
    found = sorted(set(labels.tolist()))
    if columns and len(found) == 2 and (second := matched(columns, np.array(found))):
        return found if second[columns[0]] else found[::-1]
    return [str(number) for number in range(max(width, 2))]


def find_outputs(
    sheets: Sequence[Sheet],
    models: Sequence[str],
    columns: Sequence[str] | None,
    classes: Sequence[str],
) -> dict[str, Pick]:
    data = with_data(sheets)
    if len(data) != len(models):
        raise ValueError(
            f"The model needs the outputs of {len(models)} models ({listed(models)}), "
            f"but these files hold {len(data)}."
        )
    homes = files_by_name(data, models) or dict(zip(models, data, strict=True))
    return {name: _pick(homes[name], data[homes[name]], columns, classes) for name in models}


def _pick(number: int, sheet: Sheet, names: Sequence[str] | None, classes: Sequence[str]) -> Pick:
    if not names or not sheet.table.named:
        return Pick(number, sheet.features)
    # A lone column is often named after its model. If it names a class, it must be the right one.
    if len(sheet.features) == 1:
        name, second = sheet.table.columns[sheet.features[0]], folded(classes[-1])
        if folded(name) in map(folded, classes) and folded(name) != second:
            raise ValueError(
                f"{sheet.table.place} has the probability of {name!r} alone, but that of "
                f"{classes[-1]!r} is needed."
            )
        return Pick(number, sheet.features)
    return Pick(number, named_columns(sheet, names))
