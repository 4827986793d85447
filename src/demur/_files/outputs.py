"""Which columns of which files are each model's output, aligned by class."""

from collections.abc import Sequence

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.spelling import bare_names, classes_named_by, matched_answers
from demur._data.answer_columns import LONE_MODEL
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
    models = names_of_files(data) if len(data) > 1 else [LONE_MODEL]
    return dict(zip(models, picks, strict=True)), names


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
            bare = bare_names(columns)
            n_whole, n_bare = (len(matched_answers(classes, names)) for names in (columns, bare))
            return columns if not all(bare) or n_whole >= max(n_bare, 1) else bare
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
    """Return each model's columns in the order of the classes, or None if it has no file.

    `main_alone` names the main model, if the other models' files may be left out.
    """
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
