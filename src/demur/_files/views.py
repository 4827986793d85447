"""Which columns of which files make each view: chosen at fit, and found again later."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.spelling import folded
from demur._data.categories import Categories
from demur._data.encoders.written import TextColumn
from demur._data.recording import Recording
from demur._data.signal_shapes import Shape, check_shape
from demur._data.source import Source
from demur._data.view_layout import ViewLayout
from demur._files.dataset import Pick
from demur._files.limits import MAX_VIEWS
from demur._files.roles import Sheet, files_by_name, named_columns, names_of_files, with_data
from demur._files.table import Table


def choose_views(sheets: Sequence[Sheet], patterns: Sequence[str]) -> dict[str, Pick]:
    data = with_data(sheets)
    if patterns:
        picks = _by_pattern(data, patterns)
    elif len(data) > 1:
        wholes = (Pick(number, sheet.features) for number, sheet in data.items())
        picks = dict(zip(names_of_files(data), wholes, strict=True))
    else:
        picks = _by_prefix(*next(iter(data.items())))
    if len(picks) > MAX_VIEWS:
        raise ValueError(
            f"That makes {len(picks)} views, and the limit is {MAX_VIEWS}. Group the columns with "
            "--view NAME=GLOB."
        )
    for pick in picks.values():
        table = sheets[pick.sheet].table
        for name in (table.columns[column] for column in pick.columns if table.named):
            table.find(name)  # refuses a name that could not be found again
    return picks


def grouping_in_words(sheets: Sequence[Sheet], picks: Mapping[str, Pick], by_pattern: bool) -> str:
    if by_pattern:
        return "The views are as --view names them."
    data = with_data(sheets)
    if len(data) > 1:
        words = "Each file is a view."
    elif any(sheet.table.signal for sheet in data.values()):
        return ""
    elif list(picks) != ["all"]:
        words = (
            "Columns are grouped into views by what comes before the first _ or . in their names."
        )
    elif (sheet := next(iter(data.values()))).table.is_one_view or _prefixes(sheet) == _names(
        sheet
    ):
        words = "All columns are one view, since their names have no prefix before a _ or a dot."
    else:
        words = (
            "All columns are one view, since some are text and most prefixes name only one column."
        )
    return f"{words} To group them otherwise, give --view NAME=GLOB for each view."


def _names(sheet: Sheet) -> dict[int, str]:
    return {column: sheet.table.columns[column] for column in sheet.features}


def _prefixes(sheet: Sheet) -> dict[int, str]:
    names = _names(sheet)
    prefixes = {at: re.split(r"[_.]", name)[0].strip() or name for at, name in names.items()}
    signals = sheet.table.named_signals.items()
    return prefixes | {at: view for view, columns in signals for at in columns if at in names}


def _by_prefix(number: int, sheet: Sheet) -> dict[str, Pick]:
    names = _names(sheet)
    prefixes = _prefixes(sheet)
    if sheet.table.signal:
        return {sheet.table.stem: Pick(number, sheet.features)}
    if prefixes == names or sheet.table.is_one_view:
        return {"all": Pick(number, sheet.features)}
    groups = defaultdict(list)
    for column, prefix in prefixes.items():
        groups[folded(prefix)].append(column)
    # Names such as resting_ecg and st_depression have words, not views, before the mark.
    if sheet.coders and sum(len(columns) == 1 for columns in groups.values()) > len(names) / 2:
        return {"all": Pick(number, sheet.features)}
    return {prefixes[columns[0]]: Pick(number, columns) for columns in groups.values()}


def _by_pattern(sheets: dict[int, Sheet], patterns: Sequence[str]) -> dict[str, Pick]:
    picks: dict[str, Pick] = {}
    for given in sorted(patterns, key=_takes_the_rest):
        name, _, pattern = (part.strip() for part in given.partition("="))
        if not name or not pattern:
            raise ValueError(f"--view takes NAME=GLOB, as in --view 'gyro=gyro_*', not {given!r}.")
        matched = {number: _features_named(sheet, pattern) for number, sheet in sheets.items()}
        if _takes_the_rest(given):
            for pick in picks.values():
                matched[pick.sheet] = [at for at in matched[pick.sheet] if at not in pick.columns]
            if not any(matched.values()):
                raise ValueError(f"--view {given} takes the columns that are left, and none is.")
        if not any(matched.values()):
            columns = next(iter(sheets.values())).table.columns
            raise ValueError(f"--view {given} matches no feature among {listed(columns)}.")
        for number in filter(matched.get, matched):
            before = picks.get(name, Pick(number, []))
            if before.sheet != number:
                raise ValueError(f"--view {given} matches columns in more than one file.")
            picks[name] = Pick(number, list(dict.fromkeys(before.columns + matched[number])))
    used = {(pick.sheet, column) for pick in picks.values() for column in pick.columns}
    left = [s.table.columns[c] for n, s in sheets.items() for c in s.features if (n, c) not in used]
    if left:
        warn(f"In no view, and so not used: {listed(left)}.")
    return {name: picks[name] for name in (given.partition("=")[0].strip() for given in patterns)}


def _takes_the_rest(given: str) -> bool:
    return given.partition("=")[2].strip() == "*"


def _features_named(sheet: Sheet, pattern: str) -> list[int]:
    features = set(sheet.features)
    return [at for at in _columns_named(sheet.table, pattern) if at in features]


def _columns_named(table: Table, pattern: str) -> list[int]:
    """Return the columns of a name or a glob, a list A,B of those, or a range FIRST:LAST."""
    if whole := table.matching(pattern):
        return sorted(whole)
    if "," in pattern:
        found = {item: _columns_named(table, item) for item in map(str.strip, pattern.split(","))}
        lacking = [item for item, columns in found.items() if not columns]
        if lacking and any(found.values()):
            raise ValueError(f"{table.place} lacks {listed(lacking)}, which --view lists.")
        return list(dict.fromkeys(chain(*found.values())))
    first, is_range, last = map(str.strip, pattern.partition(":"))
    start, end = (table.find(first), table.find(last)) if is_range else (None, None)
    if start is None or end is None:
        return []
    return list(range(min(start, end), max(start, end) + 1))


def find_views(
    sheets: Sequence[Sheet], layout: ViewLayout, source: Source
) -> dict[str, Pick | None]:
    data = _without_other_signals(with_data(sheets), layout)
    first = next(iter(data))
    if len(data) == 1 and layout.positions is not None and not all(layout.columns):
        columns = _all_features(data[first], "the model", layout.table_width or 0)
        by_view = (Pick(first, [columns[i] for i in at]) for at in layout.positions)
        return dict(zip(layout.names, by_view, strict=True))
    picks: dict[str, Pick | None] = dict.fromkeys(layout.names)
    for number, sheet in data.items():
        named = sheet.table.named_signals.items()
        picks |= {view: Pick(number, columns) for view, columns in named if view in layout.signals}
    if any(picks.values()) and len(data) == 1:
        homes = {
            name: first
            for name, view_columns in zip(layout.names, layout.columns, strict=True)
            if view_columns
        }
    else:
        homes = _homes(data, layout, source)
    for name, width, names in zip(layout.names, layout.widths, layout.columns, strict=True):
        if (shape := layout.signals.get(name)) and (picks[name] or name in homes):
            pick = picks[name] = picks[name] or Pick(homes[name], data[homes[name]].features)
            table = data[pick.sheet].table
            picks[name] = Pick(pick.sheet, _samples(table, pick.columns, name, shape, source))
        elif name not in homes:
            warn(f"No file holds the view {name!r}, so it is missing.")
        elif names and (data[homes[name]].table.named or not source.file_per_view):
            picks[name] = Pick(homes[name], named_columns(data[homes[name]], names))
        else:
            picks[name] = Pick(
                homes[name], _all_features(data[homes[name]], f"view {name!r}", width)
            )
    return picks


def _without_other_signals(data: dict[int, Sheet], layout: ViewLayout) -> dict[int, Sheet]:
    """The signals of `demur windows` go by name, and never by their order."""
    wanted = set(map(folded, layout.names))
    others = {}
    for number, sheet in data.items():
        table = sheet.table
        names = [table.stem] if table.signal else list(table.named_signals)
        if names and table.recording and wanted.isdisjoint(map(folded, names)):
            others[number] = names
    if len(others) == len(data):
        raise ValueError(
            f"These windows have the signals {listed([*chain(*others.values())])}, and the model "
            f"needs {listed(layout.names)}. To name a signal, use `demur windows --view`."
        )
    return {number: sheet for number, sheet in data.items() if number not in others}


def _samples(
    table: Table, columns: list[int], name: str, fitted: Shape, source: Source
) -> list[int]:
    """Return the columns of the channels that the model reads, in its order."""
    shape = table.shape_of(columns)
    ours = table.recording
    theirs = source.recording
    if shape and ours and theirs and name in theirs.channels:
        ours.check_rate(theirs, table.place)
        if len(ours.channels.get(name, ())) == shape[0]:
            places = _channel_places(name, ours, theirs, table.place)
            columns = np.reshape(columns, shape)[places].ravel().tolist()
            shape = len(places), shape[1]
    check_shape(f"{table.place}, view {name!r},", shape, fitted)
    return columns


def reading_categories(
    sheets: Sequence[Sheet], picks: Mapping[str, Pick | None], layout: ViewLayout
) -> list[Sheet]:
    """Return the sheets, set to read the model's categories as their codes."""
    coders: list[dict[int, Categories]] = [{} for _ in sheets]
    for name, categories in layout.categories.items():
        if pick := picks[name]:
            coders[pick.sheet] |= {pick.columns[at]: coder for at, coder in categories.items()}
    return [
        replace(sheet, coders=its_coders) for sheet, its_coders in zip(sheets, coders, strict=True)
    ]


def written_in_views(
    sheets: Sequence[Sheet], written: Sequence[TextColumn], patterns: Sequence[str]
) -> tuple[list[TextColumn], list[str]]:
    """Return the written columns that --view names, and the patterns that name others too."""
    wanted = set[str]()
    left = []
    names = {column.name for column in written}
    for given in patterns:
        pattern = given.partition("=")[2].strip()
        matches = [(sheet, at) for sheet in sheets for at in _columns_named(sheet.table, pattern)]
        wanted |= (named := {sheet.table.columns[at] for sheet, at in matches} & names)
        if not named or any(at in sheet.features for sheet, at in matches):
            left.append(given)
    if unused := [column.name for column in written if column.name not in wanted]:
        warn(f"In no view, and so not used: {listed(unused)}.")
    return [column for column in written if column.name in wanted], left


def reading_written(
    sheets: Sequence[Sheet], written: Sequence[TextColumn]
) -> tuple[list[Sheet], list[str]]:
    """Return the sheets, set to read these columns as text, and the roles that they then have."""
    roles = [dict(sheet.roles) for sheet in sheets]
    taken = []
    for column in written:
        for sheet, its_roles in zip(sheets, roles, strict=True):
            if column.role not in taken and (at := sheet.table.find(column.name)) is not None:
                its_roles[column.role] = at
                taken.append(column.role)
    return [
        replace(sheet, roles=its_roles) for sheet, its_roles in zip(sheets, roles, strict=True)
    ], taken


def _homes(sheets: dict[int, Sheet], layout: ViewLayout, source: Source) -> dict[str, int]:
    """Return the sheet of each view that has one."""
    every = [column for names in layout.columns for column in names or []]
    by_columns = all(layout.columns) and not (source.file_per_view and len(set(every)) < len(every))
    if by_columns and len(sheets) == 1 and not source.file_per_view:
        return dict.fromkeys(layout.names, next(iter(sheets)))
    holders = {
        name: [
            n
            for n, sheet in sheets.items()
            if any(sheet.table.find(c) is not None for c in columns)
        ]
        for name, columns in zip(layout.names, layout.columns, strict=True)
        if columns
    }
    if by_columns and all(len(numbers) < 2 for numbers in holders.values()):
        homes = {name: numbers[0] for name, numbers in holders.items() if numbers}
        if set(homes.values()) == set(sheets):
            return homes
    if homes := files_by_name(sheets, layout.names):
        return homes
    if len(sheets) != len(layout.names):
        cut_first = " If this is a raw log, cut it with `demur windows`." * bool(layout.signals)
        raise ValueError(
            f"Cannot tell which views these files hold. Give one file for each of "
            f"{listed(layout.names)} in that order, or name each file after its view.{cut_first}"
        )
    return dict(zip(layout.names, sheets, strict=True))


def _all_features(sheet: Sheet, user: str, width: int) -> list[int]:
    if len(sheet.features) != width:
        raise ValueError(
            f"{sheet.table.place} has {len(sheet.features)} feature columns, but {user} needs "
            f"{width}. Check the order of the files, and --id, --label and --ignore."
        )
    return sheet.features


def _channel_places(signal: str, ours: Recording, fitted: Recording, place: str) -> list[int]:
    """Return where the channels that a model was fitted on lie among ours."""
    names = list(map(folded, ours.channels[signal]))
    if lacking := [name for name in fitted.channels[signal] if folded(name) not in names]:
        raise ValueError(
            f"{place}: the signal {signal!r} has the channels {listed(ours.channels[signal])}, "
            f"and the model also needs {listed(lacking)}."
        )
    return [names.index(folded(name)) for name in fitted.channels[signal]]
