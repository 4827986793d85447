"""Without --id, a file's own column `id`, or else its nameless index, names its rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from demur._core.repeats import text_digests
from demur._core.spelling import MAX_ID, folded
from demur._data.source import Source
from demur._files.roles import Sheet
from demur._files.table import Table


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
