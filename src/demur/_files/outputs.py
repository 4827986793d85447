"""Which columns of which files are each model's output, aligned by class."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, Matrix
from demur._core.checks import listed
from demur._core.spelling import bare_names, classes_named_by, folded, matched
from demur._data.answers import AnswerKey, Answers, answer_columns
from demur._data.source import Source
from demur._files.dataset import Pick
from demur._files.roles import Sheet, files_by_name, named_columns, names_of_files, with_data

ABSENT_MODEL = "the model is absent there"  # what it means that a file lacks an id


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
    classes = given or sorted(set(labels.tolist()))
    places = classes_named_by(columns or [], classes)
    if columns and width > 1:
        if not given:
            is_whole = len(matched(classes, columns)) >= len(matched(classes, bare_names(columns)))
            return columns if is_whole else bare_names(columns)
        if set(places) == set(range(width)):
            return [given[place or 0] for place in places]
        for at, place in enumerate(places):
            if place not in (None, at) and not all(map(str.isdecimal, bare_names(columns))):
                raise ValueError(
                    f"--classes gives the column {columns[at]!r} to {given[at]!r}, but its name "
                    f"says {given[place or 0]!r}. Put the classes in the columns' order."
                )
    if given:
        return given
    if columns and len(classes) == 2 and places[0] is not None:
        return classes if places[0] else classes[::-1]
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
    data = with_data(sheets)
    picks = {}
    for (number, sheet), file in zip(data.items(), names_of_files(data), strict=True):
        # A log's column "label" is the model's, though the true labels' file may have one too.
        columns = sorted({*sheet.features, *_label_namesake(sheet)})
        for name, at in answer_columns([sheet.table.columns[column] for column in columns]).items():
            picks[name or file] = Pick(number, [columns[i] for i in at])
    return picks


def _label_namesake(sheet: Sheet) -> list[int]:
    return [at] if sheet.table.named and (at := sheet.table.find("label")) is not None else []


def refuse_own_answers_as_truth(sheets: Sequence[Sheet], picks: Mapping[str, Pick]) -> None:
    for pick in picks.values():
        sheet = sheets[pick.sheet]
        if sheet.roles.get("label") == pick.columns[0]:
            raise ValueError(
                f"{sheet.table.place}: the column {sheet.table.columns[pick.columns[0]]!r} holds "
                "the model's own labels. Give the true ones with --labels FILE or --label COLUMN."
            )


def find_answers(
    sheets: Sequence[Sheet], columns: Mapping[str, Sequence[str]], main: str
) -> dict[str, Pick | None]:
    given = choose_answers(sheets)
    picks = dict[str, Pick | None]()
    by_name = {folded(name): pick for name, pick in given.items()}
    lone = (
        list(given.values()) if len(columns) == len(given) == 1 else []
    )  # whatever its file is called
    for name, needed in columns.items():
        if pick := by_name.get(folded(name), *lone):
            pick = (
                pick
                if lone and len(pick.columns) == len(needed)
                else Pick(pick.sheet, named_columns(sheets[pick.sheet], needed))
            )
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
    key = AnswerKey(classes)
    present = [pick for pick in picks.values() if pick]
    return [
        replace(sheet, coders={pick.columns[0]: key for pick in present if pick.sheet == number})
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
    if len(names) == len(given) == 1:
        return {main: next(iter(given.values()))}
    return {name: given.get(name, [f"{name}_answer"]) for name in names} if main in given else None


def answers_or_outputs(
    parts: Mapping[str, Matrix | None], classes: Labels, source: Source | None
) -> dict[str, Any]:
    """Return what ModelReference takes, for parts that may hold the codes of answers."""
    if not (source and source.answers):
        return dict(parts)
    cells = np.array([*classes.tolist(), None], dtype=object)

    def answers(part: Floats, columns: list[str]) -> Answers:
        said = cells[np.nan_to_num(part[:, 0], nan=len(classes)).astype(int)]
        return Answers.named(said, columns[1], part[:, 1]) if part.shape[1] > 1 else Answers(said)

    return {
        name: None if part is None else answers(part, source.answers[name])
        for name, part in parts.items()
    }


def _pick(number: int, sheet: Sheet, names: Sequence[str] | None, classes: Sequence[str]) -> Pick:
    if not names or not sheet.table.named:
        return Pick(number, sheet.features)
    # A lone column is often named after its model. If it names a class, it must be the right one.
    if len(sheet.features) == 1:
        name = sheet.table.columns[sheet.features[0]]
        if classes_named_by([name], classes)[0] not in (None, len(classes) - 1):
            raise ValueError(
                f"{sheet.table.place} has the probability of {name!r} alone, but that of "
                f"{classes[-1]!r} is needed."
            )
        return Pick(number, sheet.features)
    header = [sheet.table.columns[column] for column in sheet.features]
    if any(sheet.table.find(name) is None for name in names):
        column_of = dict(
            zip(classes_named_by(header, bare_names(names)), sheet.features, strict=True)
        )
        if all(place in column_of for place in range(len(names))):
            return Pick(number, [column_of[place] for place in range(len(names))])
    return Pick(number, named_columns(sheet, names))
