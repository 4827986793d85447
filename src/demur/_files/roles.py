"""What files and their columns are for: ids, labels, groups, features, views or models."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from demur._core.arrays import Floats, Labels
from demur._core.checks import listed
from demur._core.dotted_paths import split_path
from demur._core.notes import warn
from demur._core.spelling import folded
from demur._data.recording import RECORDING
from demur._data.source import FROM_A_REVIEW, FROM_A_STREAM, Source
from demur._files.table import ArrayTable, Table

_BESIDE_A_MODELS_LABEL = (
    "confidence",
    "logprob",
    "score",
    "accepted",
    "why_referred",
    "certificate",
    "stream_row",
    "shortlist",
    "likeliest",
)
TRANSPOSE_HINT = "If features are in rows and samples in columns, pass --transpose"
_BETWEEN_WORDS = r"[-_. ]"


class Coder(Protocol):
    def codes(self, cells: Labels, place: str) -> Floats: ...


@dataclass(frozen=True)
class Sheet:
    """A table, and what its columns are for."""

    table: Table
    roles: dict[str, int]  # such as "id" and "label", where it has them
    features: list[int]
    coders: Mapping[int, Coder] = field(default_factory=dict)  # of the features that are text
    spare: Sequence[int] = ()  # the columns with no role, in a file of labels


def assign_roles(
    tables: Sequence[Table],
    label_tables: Sequence[Table],
    source: Source,
    is_told: bool,
    as_views: bool = False,
) -> tuple[list[Sheet], Source]:
    """Return the sheets, and the source with the label column's name filled in.

    `is_told` says that the user named the label column, and no model remembered it.
    """
    label_columns = [_label_column(table, source, is_told) for table in label_tables]
    if label_tables and all(column is None for column in label_columns):
        raise ValueError(
            f"{label_tables[0].place} has the columns {listed(label_tables[0].columns)}. "
            "Name the one with the labels: --label COLUMN"
        )
    names = [
        t.columns[c]
        for t, c in zip(label_tables, label_columns, strict=True)
        if c is not None and t.named
    ]
    label = source.label or next(iter(names), "label")
    sheets = [_sheet(table, replace(source, label=label), as_views) for table in tables]
    if label_tables:
        # Only the labels that were asked for are read; their namesakes are still no features.
        for sheet in sheets:
            sheet.roles.pop("label", None)
    for table, column in zip(label_tables, label_columns, strict=True):
        sheet = _sheet(table, source)
        roles = sheet.roles | ({} if column is None else {"label": column})
        sheets.append(Sheet(table, roles, [], spare=[at for at in sheet.features if at != column]))
    return _with_index_as_id(sheets, source), replace(source, label=label)


def _with_index_as_id(sheets: list[Sheet], source: Source) -> list[Sheet]:
    """Return the sheets with a nameless index as their id, where it names the rows to pair."""
    if len(sheets) < 2:
        return sheets
    indexed = [s for s in sheets if "id" not in s.roles and s.table.index is not None]
    naming = [sheet for sheet in indexed if _names_rows(sheet.table)]
    if len(naming) + sum("id" in sheet.roles for sheet in sheets) > 1:
        for sheet in naming:
            sheet.roles["id"] = sheet.table.index or 0
    elif naming and len(indexed) > 1:
        if _is_shuffled_count(naming[0].table):
            raise ValueError(
                f"The rows of {naming[0].table.place} are numbered in another order than those of "
                "another file, so they could be paired by number or by position. Give the column "
                "a name in each file, and join on it with --id; or remove it."
            )
        warn(
            f"{naming[0].table.place} names its rows, and another file only counts them. They are "
            "paired by position."
        )
    return sheets


def _names_rows(table: Table) -> bool:
    """Whether a table's index is anything but 0, 1, 2, ... or, as R counts, 1, 2, 3, ..."""
    expected = None
    for block in table.read([], [table.index or 0]):
        for name in block.texts[:, 0]:
            if expected is None and name in ("0", "1"):
                expected = int(name)
            if expected is None or name != str(expected):
                return bool(name)
            expected += 1
    return False


def _is_shuffled_count(table: Table) -> bool:
    names = [name for block in table.read([], [table.index or 0]) for name in block.texts[:, 0]]
    counts = (range(first, first + len(names)) for first in (0, 1))
    return any(set(names) == set(map(str, count)) for count in counts)


def check_roles_found(sheets: Sequence[Sheet], **wanted: str | None) -> None:
    for role, name in wanted.items():
        if name is not None and not any(role in sheet.roles for sheet in sheets):
            table = sheets[0].table
            has = f"the columns {listed(table.columns)}" if table.named else "no header"
            hint = {"label": ". Or give --labels FILE", "id": f". {TRANSPOSE_HINT}"}.get(role, "")
            raise ValueError(
                f"There is no {role} column {name!r}: {table.place} has {has}. "
                f"Name the right one with --{role}{hint}."
            )


def _sheet(table: Table, source: Source, as_views: bool = False) -> Sheet:
    # Positions count columns in text files. In a bundle they would hit every view.
    if isinstance(table, ArrayTable) and not table.named:
        return Sheet(table, {}, list(range(len(table.columns))))
    roles = {
        role: at for role, name in source.by_role.items() if (at := table.find(name)) is not None
    }
    if source.id and "id" not in roles and not table.starts:
        # A flat file beside a nested one calls the id by the last key of its path.
        last_key = split_path(source.id)[-1]
        roles |= {} if (at := table.find(last_key)) is None else {"id": at}
    ignored = {
        column
        for pattern in (*source.ignore, FROM_A_REVIEW, FROM_A_STREAM, RECORDING)
        for column in table.matching(pattern)
    }
    spoken_for = (at for role, at in roles.items() if not (as_views and role == "segment"))
    taken = {*spoken_for, *ignored, *table.nameless}
    return Sheet(table, roles, [i for i in range(len(table.columns)) if i not in taken])


def holds_decisions(names: Iterable[str]) -> bool:
    """Whether `label`, among these columns, is what a model said."""
    columns = set(map(folded, names))
    return "label" in columns and not columns.isdisjoint(_BESIDE_A_MODELS_LABEL)


def _label_column(table: Table, source: Source, is_told: bool) -> int | None:
    name = source.label or "label"
    if folded(name) == "label" and not is_told and holds_decisions(table.columns):
        truth = table.find("truth")
        if truth is None:
            raise ValueError(
                f"{table.place} holds decisions, whose column 'label' is the model's own. Put the "
                "true labels in a column 'truth', or name theirs with --label."
            )
        return truth
    named = table.find(name)
    if named is not None:
        return named
    if not is_told and (truth := table.find("truth")) is not None:
        return truth
    free = _sheet(table, source).features
    return free[0] if len(free) == 1 else None


def with_data(sheets: Sequence[Sheet]) -> dict[int, Sheet]:
    data = {number: sheet for number, sheet in enumerate(sheets) if sheet.features}
    if not data:
        raise ValueError(f"{sheets[0].table.place} has no column left to use as data.")
    return data


def names_of_files(sheets: dict[int, Sheet]) -> list[str]:
    """Name files by what tells them apart: train_gyro.csv beside train_audio.csv is gyro."""
    stems = [sheet.table.stem for sheet in sheets.values()]
    words = [re.split(_BETWEEN_WORDS, stem) for stem in stems]
    start = _shared_start(words)
    end = _shared_start([parts[::-1] for parts in words])
    short = ["_".join(parts[start : len(parts) - end]) for parts in words] if start + end else stems
    folders = [Path(sheet.table.place).parent.name for sheet in sheets.values()]
    numbered = [f"{stem}{position + 1}" for position, stem in enumerate(stems)]
    return next(o for o in (short, stems, folders, numbered) if all(o) and len(set(o)) == len(o))


def _shared_start(lists: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))


def files_by_name(sheets: dict[int, Sheet], names: Sequence[str]) -> dict[str, int]:
    """Return each name's sheet, if every file's name holds a different one of `names`."""
    homes = _named_files(sheets, names)
    if list(homes) != [name for name in names if name in homes]:
        pairs = ", ".join(f"{sheets[n].table.place} as {name!r}" for name, n in homes.items())
        warn(f"Going by the files' names, not their order: {pairs}.")
    return homes


def _named_files(sheets: dict[int, Sheet], names: Sequence[str]) -> dict[str, int]:
    own_names = names_of_files(sheets)
    if set(own_names) <= set(names):
        return dict(zip(own_names, sheets, strict=True))

    def spaced(text: str) -> str:
        return f" {re.sub(_BETWEEN_WORDS, ' ', folded(text))} "

    homes = {}
    for number, sheet in sheets.items():
        fitting = [name for name in names if spaced(name) in spaced(sheet.table.stem)]
        if len(fitting) == 1:
            homes[fitting[0]] = number
    return homes if len(homes) == len(sheets) else {}


def named_columns(sheet: Sheet, names: Sequence[str]) -> list[int]:
    table = sheet.table
    positions = [table.find(name) for name in names]
    if lacking := [name for name, column in zip(names, positions, strict=True) if column is None]:
        has = f"It has {listed(table.columns)}" if table.named else "It has no header"
        raise ValueError(f"{table.place} lacks the column {listed(lacking)}. {has}.")
    return [column for column in positions if column is not None]
