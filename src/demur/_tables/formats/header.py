"""Find a text table's header among its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from demur._tables.formats.cells import is_number, is_word
from demur._tables.table import folded

Row: TypeAlias = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass(frozen=True)
class HeaderHints:
    names: Collection[str] = ()  # of columns that the file may have
    present: bool | None = None  # as told by --header or --no-header


def find_header(head: Sequence[Row], place: str, hints: HeaderHints) -> tuple[list[str], int]:
    """Return the header, of empty names if there is none, and the number of the first data row."""
    usual = Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]
    width = max(_used(cells) for _, cells in head if len(cells) == usual)
    known = {folded(name) for name in hints.names}

    def is_named(cells: list[str]) -> bool:
        # One known word tells. Names that are numbers, such as wavelengths, must all be known.
        found = [cell for cell in cells if folded(cell) in known]
        return any(map(is_word, found)) or 3 < len(set(found)) == _used(cells)

    def starts_table(cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        if len(cells) < width or _used(cells) > usual:
            return is_named(cells) and len(filled) > 1
        index_first = len(filled) == width - 1 and not cells[0].strip()
        return len(filled) > width / 2 or index_first or not any(map(is_word, filled))

    start = next((i for i, (_, cells) in enumerate(head) if starts_table(cells)), 0)
    (number, first), below = head[start], [cells for _, cells in head[start + 1 :]]
    present = hints.present
    if present is None:
        present = is_named(first) or _looks_like_header(first, below)
        if not present and (titles := [r for r in head[:start] if not r[1][0].startswith("#")]):
            raise ValueError(
                f"{place}: row {titles[-1][0]} has {_used(titles[-1][1])} cells, but row {number} "
                f"has {width} and looks like data. Give every column a name, or pass --no-header."
            )
    return (first, number + 1) if present else ([""] * width, number)


def _used(cells: list[str]) -> int:
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def _looks_like_header(first: list[str], below: list[list[str]]) -> bool:
    names = [cell.strip() for cell in first if cell.strip()]
    if names == [str(i) for i in range(len(names))] or names == [
        str(i + 1) for i in range(len(names))
    ]:
        # Numbered columns, as pandas writes them. In a narrow table, decimals below tell.
        decimals = all(any(re.search("[.,]", cell) for cell in row) for row in below[:3])
        if len(names) > 3 or (len(names) > 1 and decimals):
            return True
    for column, name in enumerate(first):
        if is_word(name):
            cells = [row[column] for row in below if column < len(row)]
            if not any(map(is_word, cells)):
                return True
    # Where every column is text, the first row is data if its words come again.
    recurs = any(a == b and is_word(a) for row in below for a, b in zip(first, row, strict=False))
    return not recurs and not any(map(is_number, names)) and any(map(is_word, names))
