"""Which columns of which files are each model's output, aligned by class."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, Matrix
from demur._core.checks import listed
from demur._core.spelling import folded, matched
from demur._reference.answers import AnswerKey, Answers, answer_columns
from demur._tables.dataset import Pick
from demur._tables.naming import files_by_name, named_columns, names_of_files, with_data
from demur._tables.roles import Sheet
from demur._tables.source import Source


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
    main_alone: str | None = None,
) -> dict[str, Pick | None]:
    """`main_alone` names the main model, if the other models' files may be left out."""
    data = with_data(sheets)
    homes = files_by_name(data, models) if len(data) <= len(models) else {}
    if main_alone is not None and len(data) == 1 and not homes:
        homes = {main_alone: next(iter(data))}
    if len(data) != len(models) and main_alone not in homes:
        raise ValueError(
            f"The model needs the outputs of {len(models)} models ({listed(models)}), "
            f"but these files hold {len(data)}."
        )
    homes = homes or dict(zip(models, data, strict=True))
    return {
        name: _pick(homes[name], data[homes[name]], columns, classes) if name in homes else None
        for name in models
    }


def choose_answers(sheets: Sequence[Sheet]) -> dict[str, Pick]:
    """Return each model's column of answers and of log probabilities, if the files have any."""
    data, picks = with_data(sheets), {}
    for (number, sheet), file in zip(data.items(), names_of_files(data), strict=True):
        found = answer_columns([sheet.table.columns[column] for column in sheet.features])
        for name, at in found.items():
            picks[name or file] = Pick(number, [sheet.features[i] for i in at])
    return picks


def find_answers(
    sheets: Sequence[Sheet], columns: Mapping[str, Sequence[str]], main: str
) -> dict[str, Pick | None]:
    given, picks = choose_answers(sheets), dict[str, Pick | None]()
    by_name = {folded(name): pick for name, pick in given.items()}
    for name, needed in columns.items():
        if pick := by_name.get(folded(name)):
            pick = Pick(pick.sheet, named_columns(sheets[pick.sheet], needed))
        elif name == main:
            raise ValueError(f"No file has the main model's column {needed[0]!r}.")
        else:
            warnings.warn(f"No file has the answers of {name!r}, so it is absent.", stacklevel=1)
        picks[name] = pick
    return picks


def reading_answers(
    sheets: Sequence[Sheet], picks: Mapping[str, Pick | None], classes: Sequence[object]
) -> list[Sheet]:
    """Return the sheets, set to read answers as the positions of classes."""
    key, found = AnswerKey(classes), [pick for pick in picks.values() if pick]
    return [
        replace(sheet, coders={pick.columns[0]: key for pick in found if pick.sheet == number})
        for number, sheet in enumerate(sheets)
    ]


def answer_column_names(sheets: Sequence[Sheet], picks: Mapping[str, Pick]) -> dict[str, list[str]]:
    return {
        name: [sheets[pick.sheet].table.columns[column] for column in pick.columns]
        for name, pick in picks.items()
    }


def answers_in(sheets: list[Sheet], main: str, names: list[str]) -> dict[str, list[str]] | None:
    """Return the columns of answers, for a model that was certified on them in Python."""
    given = answer_column_names(sheets, choose_answers(sheets))
    return {name: given.get(name, [f"{name}_answer"]) for name in names} if main in given else None


def answers_or_outputs(
    parts: Mapping[str, Matrix | None], classes: Labels, source: Source | None
) -> dict[str, Any]:
    """Return what ModelReference takes, for parts that may hold the codes of answers."""
    if not (source and source.answers):
        return dict(parts)
    cells = np.array([*classes.tolist(), None], dtype=object)

    def answers(part: Floats) -> Answers:
        codes = np.nan_to_num(part[:, 0], nan=len(classes)).astype(int)
        return Answers(cells[codes], part[:, 1] if part.shape[1] > 1 else None)

    return {name: None if part is None else answers(part) for name, part in parts.items()}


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
