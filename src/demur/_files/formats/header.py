"""Find a text table's header among its first rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from demur._core.notes import warn
from demur._core.spelling import folded, is_number
from demur._files.formats.cells import is_word

Row: TypeAlias = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass(frozen=True)
class HeaderHints:
    names: Collection[str] = ()  # of columns that the file may have
    present: bool | None = None  # as told by --header or --no-header
    usual: bool | None = None  # whether the model's files had one


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not cells[0].startswith("#N/A")


def find_header(head: Sequence[Row], place: str, hints: HeaderHints) -> tuple[list[str], int]:
    """Return the header, of empty names if there is none, and the number of the first data row."""
    if is_comment(head[0][1]) and len(head) > 1 and not is_comment(head[1][1]):
        return _below_comment(head, place, hints)
    usual = Counter(len(cells) for _, cells in reversed(head)).most_common(1)[0][0]
    width = max(_used(cells) for _, cells in head if len(cells) == usual)
    known = {folded(name) for name in hints.names}

    def is_named(cells: list[str]) -> bool:
        # One known word tells. Names that are numbers, such as wavelengths, must all be known.
        known_cells = [cell for cell in cells if folded(cell) in known]
        least = 0 if hints.usual else 3
        return any(map(is_word, known_cells)) or least < len(set(known_cells)) == _used(cells)

    if hints.present is not False and _lacks_row_names(head, width, is_named):
        warn(
            f"{place}: the header is one cell short, so the first column is taken to name the "
            "rows, as R writes them."
        )
        return ["", *head[0][1]], head[0][0] + 1
    headerless = hints.present is False or (hints.present is None and hints.usual is False)

    def starts_table(cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        if len(cells) < width or _used(cells) > usual:
            return is_named(cells) and len(filled) > 1
        if headerless and (len(filled) > 1 or all(is_word(row[0]) for _, row in head)):
            return True  # a half-empty row, and no title
        index_first = len(filled) == width - 1 and not cells[0].strip()
        return len(filled) > width / 2 or index_first or not any(map(is_word, filled))

    start = next((i for i, (_, cells) in enumerate(head) if starts_table(cells)), 0)
    number, first = head[start]
    below = [cells for _, cells in head[start + 1 :]]
    present = hints.present
    if present is None:
        present = is_named(first) or _looks_like_header(first, below)
        # A model that was fitted without a header takes only a full row of words for one.
        if headerless and not is_named(first) and first[0].strip():
            present = present and _used(first) == width and any(map(is_word, first))
        if not present and (titles := [r for r in head[:start] if not r[1][0].startswith("#")]):
            raise ValueError(
                f"{place}: row {titles[-1][0]} has {_used(titles[-1][1])} cells, but row {number} "
                f"has {width} and looks like data. Give every column a name, or pass --no-header."
            )
    return (first, number + 1) if present else ([""] * width, number)


def _below_comment(head: Sequence[Row], place: str, hints: HeaderHints) -> tuple[list[str], int]:
    """The last # line is the header, as NumPy writes it, unless a header follows it."""
    (number, cells), below = head[0], [cells for _, cells in head[1:]]
    cells = cells[1:] if cells[0] == "#" and len(cells) == len(below[0]) + 1 else cells
    names = [cells[0].removeprefix("# "), *cells[1:]]
    if len(names) == len(below[0]) and hints.present is not False:
        known = {folded(name) for name in hints.names}
        ours, theirs = (sum(folded(c) in known for c in row) for row in (names, below[0]))
        header_follows = _looks_like_header(below[0], below[1:]) and not ours > theirs
        if not header_follows and theirs <= ours and (len(names) > 1 or ours or hints.present):
            return names, number + 1
    return find_header(head[1:], place, hints)


def _lacks_row_names(
    head: Sequence[Row], width: int, is_named: Callable[[list[str]], bool]
) -> bool:
    first, *below = (cells for _, cells in head)
    if not below or len(first) != width - 1 or not all(map(is_word, first)):
        return False
    if any(len(cells) != width for cells in below) or is_named(below[0]):
        return False
    names = [cells[0].strip() for cells in below]
    as_r_names = all(is_word(name) or (name.isdecimal() and name != "0") for name in names)
    is_data = not _looks_like_header(below[0], below[1:]) or len(below) < 3
    return as_r_names and is_data and len(set(names)) == len(names)


def _used(cells: list[str]) -> int:
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def _looks_like_header(first: list[str], below: list[list[str]]) -> bool:
    names = [cell.strip() for cell in first if cell.strip()]
    if names == [str(i) for i in range(len(names))] or names == [
        str(i + 1) for i in range(len(names))
    ]:
        # Numbered columns, as pandas writes them. In a narrow table, decimals below tell.
        decimals = all(any(re.search("[.,]", cell) for cell in row) for row in below[:3])
        indexed = not first[0].strip() and all(row[0].strip() for row in below)
        if len(names) > 3 or (len(names) > 1 and decimals) or (indexed and names[0] == "0"):
            return True
    for column, name in enumerate(first):
        if is_word(name):
            cells = [row[column] for row in below if column < len(row)]
            if not any(map(is_word, cells)):
                return True
    # Where every column is text, the first row is data if its words come again.
    recurs = any(a == b and is_word(a) for row in below for a, b in zip(first, row, strict=False))
    return not recurs and not any(map(is_number, names)) and any(map(is_word, names))
