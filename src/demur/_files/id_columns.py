"""Read the columns of ids that were given no role, to see whether they name groups."""

from collections.abc import Collection
from dataclasses import replace

from demur._core.arrays import Labels
from demur._data.hidden_groups import is_named_as_id, look_like_ids
from demur._data.source import ROLES
from demur._files.dataset import Batch, Dataset
from demur._files.roles import Sheet

_ROLE = "ids in "  # begins the role of each
_MOST_JUDGED = 100  # columns whose first cells are read, where their names say nothing


def reading_id_columns(dataset: Dataset, ignored: Collection[str]) -> Dataset:
    """Return the dataset, set to read its columns that look like ids too, unless it has groups.

    `ignored` has the names or patterns of the columns that the user ignores or believes.
    """
    if any("group" in sheet.roles for sheet in dataset.sheets):
        return dataset
    sheets = []
    roles = list[str]()
    for sheet in dataset.sheets:
        found = {_ROLE + sheet.table.columns[at]: at for at in _id_columns(sheet, ignored)}
        new = {role: at for role, at in found.items() if role not in roles}
        roles += new
        sheets.append(replace(sheet, roles=sheet.roles | new))
    return replace(dataset, sheets=sheets, roles=[*dataset.roles, *roles]) if roles else dataset


def id_columns_in(batch: Batch) -> dict[str, Labels]:
    texts = batch.texts.items()
    return {role.removeprefix(_ROLE): cells for role, cells in texts if role.startswith(_ROLE)}


def _id_columns(sheet: Sheet, ignored: Collection[str]) -> list[int]:
    table = sheet.table
    if not table.named:
        return []
    taken = {at for role, at in sheet.roles.items() if role in (*ROLES, "device")}
    taken |= table.nameless | {at for pattern in ignored for at in table.matching(pattern)}
    free = [at for at in range(len(table.columns)) if at not in taken]
    named = [at for at in free if is_named_as_id(table.columns[at])]
    others = [at for at in free if at not in named][:_MOST_JUDGED]
    wordy = table.wordy(others) if others else []
    first = next(table.read([], wordy), None) if wordy else None
    if first is None:
        return named
    return named + [
        at for at, cells in zip(wordy, first.texts.T, strict=True) if look_like_ids(cells)
    ]
