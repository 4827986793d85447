"""Tables that say something about each image, by file name: its patient, or a model's output."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from demur._core.arrays import Floats, Ints, Labels
from demur._core.checks import RowError, listed
from demur._data.outputs import ModelOutput
from demur._data.source import Source
from demur._files.inputs import Inputs
from demur._files.table import Block, Table

_NAME_COLUMNS = ("file", "filename", "file_name", "path", "image", "name", "id")
_GROUP_COLUMNS = ("patient", "patient_id", "group", "subject")


def _opened(path: Path, known: Sequence[str]) -> tuple[Table, int]:
    (table,) = Inputs([path], None, Source(), None).tables([*_NAME_COLUMNS, *known])[:1]
    positions = (table.find(name) for name in _NAME_COLUMNS)
    return table, next((column for column in positions if column is not None), 0)


def _rows_of(names: Sequence[str], listed_names: Labels, every: Sequence[str], place: str) -> Ints:
    """Return each image's row. A table may give any end of its path that tells it apart."""

    def parts(name: str) -> list[str]:
        return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")][
            ::-1
        ]

    by_file = defaultdict(list)
    namesakes = defaultdict(list)
    for row, name in enumerate(listed_names):
        by_file[tuple(parts(name)[:1])].append((row, parts(name)))
    for name in every:
        namesakes[parts(name)[0]].append(parts(name))
    rows = []
    for name in names:
        ours = parts(name)
        fits = [(r, p) for r, p in by_file[ours[0],] if p == ours[: len(p)]]
        fits = [(row, path) for row, path in fits if len(path) == max(len(p) for _, p in fits)]
        if not fits:
            raise ValueError(f"{place} has no row for the image {name!r}.")
        shorter = fits[0][1] if len(fits[0][1]) < len(ours) else None
        shared = (
            shorter and sum(other[: len(shorter)] == shorter for other in namesakes[ours[0]]) > 1
        )
        if len(fits) > 1 or shared:
            raise ValueError(
                f"{place} cannot tell the image {name!r} from another of that name. Give each "
                "image once, with its folder."
            )
        rows.append(fits[0][0])
    return np.array(rows, dtype=int)


def patient_numbers(table: Path | None, paths: Labels, folders: Labels) -> Ints:
    """Return each image's patient: by the table, or else by its folder, or else one of its own."""
    if table:
        return _patients_in(table, paths.tolist())
    numbers = np.unique(folders, return_inverse=True)[1]
    return np.where(folders == "", len(paths) + np.arange(len(paths)), numbers)


def _patients_in(path: Path, names: Sequence[str]) -> Ints:
    table, files = _opened(path, _GROUP_COLUMNS)
    others = [c for c in range(len(table.columns)) if c != files and c not in table.nameless]
    named = [column for name in _GROUP_COLUMNS if (column := table.find(name)) is not None]
    if not named and len(others) != 1:
        raise ValueError(f"{path} needs the columns file and patient, not {listed(table.columns)}.")
    block = Block.joined(list(table.read([], [files, (named or others)[0]])))
    rows = _rows_of(names, block.texts[:, 0], names, str(path))
    empty = block.texts[rows, 1] == ""
    if empty.any():
        raise ValueError(f"{path}, row {block.rows[rows[empty.argmax()]]}: the patient is empty.")
    return np.asarray(np.unique(block.texts[rows, 1].astype(str), return_inverse=True)[1])


def main_logits(
    path: Path, classes: list[str], names: Sequence[str], every: Sequence[str]
) -> Floats:
    """Return the main model's log probabilities for `names`, among `every` image of the set."""
    table, files = _opened(path, classes)
    column_of = {label: table.find(label) for label in classes}
    columns = [column for column in column_of.values() if column is not None]
    if len(columns) < len(classes) and not (len(classes) == 2 and columns):
        raise ValueError(
            f"{path} needs the main model's probability of each class, {listed(classes)}, but has "
            f"the columns {listed(table.columns)}."
        )
    block = Block.joined(list(table.read(columns, [files])))
    rows = _rows_of(names, block.texts[:, 0], every, f"The main model's {path}")
    values = block.numbers[rows]
    if len(columns) == 1 and column_of[classes[0]] is not None:
        values = 1 - values
    output = ModelOutput("main", values, None, False)
    logits = np.full((len(rows), len(classes)), np.nan)
    try:
        present = np.flatnonzero(output.present())
        if len(present):
            logits[present] = output.log_probabilities(present)
    except RowError as error:
        cause = error.cause.partition(" If these")[0]
        raise ValueError(
            f"The main model's {path}, row {block.rows[rows[error.row]]}: {cause}"
        ) from error
    return logits
