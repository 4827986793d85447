"""Limits on input size. docs/files.md lists them."""

from typing import Any

MAX_CELLS = 1_000_000_000  # numbers held in memory at once: 8 GB
MAX_COLUMNS = 200_000
MAX_CLASSES = 2_000  # of a model fitted from files; more is nearly always a wrong --label
MAX_VIEWS = 100
MAX_WORKBOOK_BYTES = 1_000_000_000  # unpacked
MAX_WORKBOOK_TEXT = 200_000_000  # its parts other than sheets
MAX_PARQUET_TEXT = 1_000_000_000  # bytes, unpacked, in one column of a row group
MAX_LINE = 16_000_000  # characters, also of one cell in a format that has no lines
MAX_JSON_ARRAY = 200_000_000  # characters of a .json file, which is held whole
MAX_NESTING = 50  # of the lists and objects in a line of JSON
MAX_CELL = 10_000  # characters of an id, label or group
MAX_EMPTY_ROWS = 1_100_000  # in a row; more than a spreadsheet has
MAX_SPARSE_SIDE = 10_000_000


def check_cells(place: object, cells: int) -> None:
    if cells > MAX_CELLS:
        raise ValueError(
            f"{place} holds {cells:,} numbers or more, and the limit is {MAX_CELLS:,}. "
            "Use a sample of the rows, or split the file."
        )


def check_cell_length(place: object, length: int) -> None:
    if length > MAX_LINE:
        raise ValueError(
            f"{place} has a cell of {length:,} characters, and the limit is {MAX_LINE:,}. "
            "Shorten it, or remove its column."
        )


def check_size(table: Any, n_columns: int) -> None:
    """Refuse a table that is too large to hold, before it is read."""
    if n_columns:
        check_cells(table.place, n_columns * table.count_rows(MAX_CELLS // n_columns))
