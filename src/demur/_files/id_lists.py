"""Read a file that lists the rows of a state to erase."""

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._files.inputs import Inputs
from demur._files.table import Table


def read_ids(inputs: Inputs, own_column: str | None) -> tuple[str | None, Labels]:
    """Return the column that was taken, or None for a bare list, and its ids.

    `own_column` is what the state calls its ids. With None, its rows go by `stream_row`.
    """
    named = inputs.source.id
    names = [named] if named else [own_column, "id"] if own_column else ["stream_row"]
    (table, *_) = inputs.tables(names)
    column = next((at for name in names if (at := table.find(name)) is not None), None)
    _refuse_doubtful_column(table, column, named, has_ids=own_column is not None)
    ids = [block.texts[:, 0] for block in table.read([], [column or 0])]
    if column is None and table.named:  # what seemed a header may be the first id
        ids.insert(0, np.array(table.columns, dtype=object))
    every = np.concatenate(ids)
    return None if column is None else table.columns[column], np.asarray(every[every != ""])


def _refuse_doubtful_column(
    table: Table, column: int | None, named: str | None, has_ids: bool
) -> None:
    """Refuse where the wrong rows might be erased, which nothing can undo."""
    row_numbers = table.find("stream_row")
    is_row_number = row_numbers is not None and column == row_numbers
    if not has_ids and not is_row_number:
        raise ValueError(
            f"The rows of this state have no ids, since it was made without --id. So {table.place} "
            "needs the column stream_row, as `demur export` writes it. Nothing was erased."
        )
    if has_ids and row_numbers is not None and column in (None, row_numbers):
        raise ValueError(
            "This state's rows are erased by their ids, and not by stream_row. Name the column of "
            "ids with --id. Nothing was erased."
        )
    if column is None and (named or len(table.columns) > 1):
        raise ValueError(
            f"{table.place} has the columns {listed(table.columns)}. Name the ids with --id."
        )
