"""Read a file that lists the rows of a state to erase. In doubt, it refuses."""

from collections.abc import Collection

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import listed
from demur._core.spelling import folded, is_number
from demur._files.inputs import Inputs
from demur._files.table import Table


def read_ids(
    inputs: Inputs, own_column: str | None, other_columns: Collection[str]
) -> tuple[str | None, Labels]:
    """Return the column that was taken, or None for a bare list, and its ids.

    `own_column` is what the state calls its ids, or None if its rows go by `stream_row`.
    `other_columns` are the state's columns that hold something else.
    """
    named = inputs.source.id
    names = [named] if named else [own_column, "id"] if own_column else ["stream_row"]
    (table, *_) = inputs.tables(names)
    column = next((at for name in names if (at := table.find(name)) is not None), None)
    if own_column is None and (column is None or column != table.find("stream_row")):
        raise ValueError(
            f"The rows of this state have no ids, since it was made without --id. So {table.place} "
            "needs the column stream_row, as `demur export` writes it. Nothing was erased."
        )
    if column is None and (named or len(table.columns) > 1):
        _refuse_to_guess(table)

    name = table.columns[column or 0]
    others = {*map(folded, other_columns), "stream_row"}
    if own_column and folded(name) in others - {folded(own_column)}:
        raise ValueError(
            f"This state's rows are erased by their {own_column!r}, and not by {name!r}. Give a "
            "file of those. Nothing was erased."
        )
    cells = np.concatenate([block.texts[:, 0] for block in table.read([], [column or 0])])
    ids = np.asarray(cells[cells != ""])
    if column is not None:
        return name, ids
    if table.named and not is_number(name) and any(map(is_number, ids)):
        _refuse_to_guess(table)  # numbers under another name may be any row's id by chance
    # What seemed a header may be the first id.
    return None, np.array([name, *ids], dtype=object) if table.named else ids


def _refuse_to_guess(table: Table) -> None:
    raise ValueError(
        f"{table.place} has the columns {listed(table.columns)}. Name the ids with --id. Nothing "
        "was erased."
    )
