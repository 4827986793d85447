"""What names the rows where --id does not: a file's own column `id`, or its nameless index."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from demur._core.repeats import text_digests
from demur._core.spelling import MAX_ID, folded, is_number
from demur._data.identifiers import NAMED_AS_ID
from demur._data.source import Source
from demur._files.roles import Sheet
from demur._files.table import Table

_LEADING_COLUMNS = 3  # which may hold ids under any name
_TELLING_NUMBERS = 10  # that two columns of one name share. Measurements share a few by chance


def with_own_id_column(source: Source, tables: Sequence[Table], taken: Collection[str]) -> Source:
    """Return the source with `id` as its id, if each table has it and the first's cells are ids.

    `taken` has the names of the columns that are for something else.
    """
    wide = [table for table in tables if table.named and len(table.columns) > 1]
    if source.id or not wide or "id" in map(folded, (*taken, *source.roles)):
        return source
    columns = [table.find("id") for table in wide]
    if columns[0] is None or None in columns or not _holds_ids(wide[0], columns[0]):
        return source
    return replace(source, id=wide[0].columns[columns[0]])


def with_lone_index_as_id(sheets: list[Sheet], source: Source) -> list[Sheet]:
    """Return a lone sheet with its index as its id, if no column is or could pass for one."""
    sheet, *others = sheets
    index = sheet.table.index
    if others or index is None or folded(source.id or "id") != "id":
        return sheets
    if sheet.table.find("id") not in (None, index) or not _holds_ids(sheet.table, index):
        return sheets
    return [replace(sheet, roles={"id": index} | sheet.roles)]


def refuse_ids_out_of_order(sheets: Sequence[Sheet]) -> None:
    """Refuse to pair files by position, if they have the same names for rows in other orders."""
    if len(sheets) < 2 or all("id" in sheet.roles for sheet in sheets):
        return
    columns = [column for sheet in sheets for column in _columns_like_ids(sheet.table)]
    for (table, name, rows), (other, other_name, other_rows) in combinations(columns, 2):
        shared = rows.keys() & other_rows.keys()
        are_ids = _are_plainly_ids(name, rows) and _are_plainly_ids(other_name, other_rows)
        is_one_column = folded(name) == folded(other_name) and len(shared) >= _TELLING_NUMBERS
        n_moved = sum(rows[cell] != other_rows[cell] for cell in shared)
        if table is not other and (are_ids or is_one_column) and n_moved > max(len(shared) / 2, 1):
            raise ValueError(
                f"{table.place} and {other.place} have the same values of {name!r} in different "
                f"rows, so their rows cannot be paired by position. Join them with --id {name}."
            )


def _columns_like_ids(table: Table) -> Iterator[tuple[Table, str, dict[str, int]]]:
    """Yield each column whose first cells could name their rows, with the row of each cell."""
    is_named = [bool(NAMED_AS_ID.fullmatch(name.lower())) for name in table.columns]
    tried = [at for at, named in enumerate(is_named) if named or at < _LEADING_COLUMNS]
    if table.is_one_view:  # a matrix, of which only the notes beside it can be read as text
        tried = [at for at in tried if at in table.nameless]
    block = next(table.read([], tried), None) if table.named and tried else None
    for at, cells in zip(tried, block.texts.T.tolist() if block else (), strict=False):
        rows = {cell: row for row, cell in enumerate(cells)}
        name = table.columns[at]
        if len(rows) == len(cells) and (_are_plainly_ids(name, rows) or "".join(rows).isdecimal()):
            yield table, name, rows


def _are_plainly_ids(name: str, cells: Collection[str]) -> bool:
    return bool(NAMED_AS_ID.fullmatch(name.lower())) or not any(map(is_number, cells))


def _holds_ids(table: Table, column: int) -> bool:
    """Whether each row has a cell of its own. Otherwise the column does not name the rows."""
    digests = []
    for block in table.read([], [column]):
        cells = block.texts[:, 0]
        if not all(0 < len(cell) <= MAX_ID for cell in cells):
            return False
        digests.append(text_digests(cells))
    ordered = np.sort(np.concatenate(digests))
    return not (ordered[1:] == ordered[:-1]).any()
