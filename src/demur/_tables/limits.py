"""Limits on input size. docs/files.md lists them."""

MAX_CELLS = 1_000_000_000  # numbers held in memory at once: 8 GB
MAX_COLUMNS = 200_000
MAX_CLASSES = 2_000  # of a model fitted from files; more is nearly always a wrong --label
MAX_VIEWS = 100
MAX_WORKBOOK_BYTES = 1_000_000_000  # unpacked


def check_cells(place: object, cells: int) -> None:
    if cells > MAX_CELLS:
        raise ValueError(
            f"{place} holds {cells:,} numbers or more, and the limit is {MAX_CELLS:,}. "
            "Use a sample of the rows, or split the file."
        )
