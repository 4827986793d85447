"""Tell files and columns by their names."""

import re
import warnings
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from demur._core.checks import listed
from demur._core.spelling import folded
from demur._files.roles import Sheet

_BETWEEN_WORDS = r"[-_. ]"


def with_data(sheets: Sequence[Sheet]) -> dict[int, Sheet]:
    found = {number: sheet for number, sheet in enumerate(sheets) if sheet.features}
    if not found:
        raise ValueError(f"{sheets[0].table.place} has no column left to use as data.")
    return found


def names_of_files(sheets: dict[int, Sheet]) -> list[str]:
    """Name files by what tells them apart: train_gyro.csv beside train_audio.csv is gyro."""
    stems = [sheet.table.stem for sheet in sheets.values()]
    words = [re.split(_BETWEEN_WORDS, stem) for stem in stems]
    start = _shared_start(words)
    end = _shared_start([own[::-1] for own in words])
    short = ["_".join(own[start : len(own) - end]) for own in words] if start + end else stems
    folders = [Path(sheet.table.place).parent.name for sheet in sheets.values()]
    numbered = [f"{stem}{position + 1}" for position, stem in enumerate(stems)]
    return next(o for o in (short, stems, folders, numbered) if all(o) and len(set(o)) == len(o))


def _shared_start(lists: list[list[str]]) -> int:
    return len(list(takewhile(lambda own: len(set(own)) == 1, zip(*lists, strict=False))))


def files_by_name(sheets: dict[int, Sheet], names: Sequence[str]) -> dict[str, int]:
    """Return each name's sheet, if every file's name holds a different one of `names`."""
    found = _named_files(sheets, names)
    if list(found) != [name for name in names if name in found]:
        pairs = ", ".join(f"{sheets[n].table.place} as {name!r}" for name, n in found.items())
        warnings.warn(f"Going by the files' names, not their order: {pairs}.", stacklevel=1)
    return found


def _named_files(sheets: dict[int, Sheet], names: Sequence[str]) -> dict[str, int]:
    own_names = names_of_files(sheets)
    if set(own_names) <= set(names):
        return dict(zip(own_names, sheets, strict=True))

    def spaced(text: str) -> str:
        return f" {re.sub(_BETWEEN_WORDS, ' ', folded(text))} "

    found = {}
    for number, sheet in sheets.items():
        fitting = [name for name in names if spaced(name) in spaced(sheet.table.stem)]
        if len(fitting) == 1:
            found[fitting[0]] = number
    return found if len(found) == len(sheets) else {}


def named_columns(sheet: Sheet, names: Sequence[str]) -> list[int]:
    table = sheet.table
    found = [table.find(name) for name in names]
    if lacking := [name for name, column in zip(names, found, strict=True) if column is None]:
        has = f"It has {listed(table.columns)}" if table.named else "It has no header"
        raise ValueError(f"{table.place} lacks the column {listed(lacking)}. {has}.")
    return [column for column in found if column is not None]
