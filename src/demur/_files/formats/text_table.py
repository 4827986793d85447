"""A table made of rows of text, read a few at a time."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from demur._core.spelling import as_typed
from demur._files.formats.cells import NumberReader, are_words
from demur._files.formats.header import HeaderHints, Row, find_header, is_comment
from demur._files.limits import MAX_CELL, MAX_EMPTY_ROWS
from demur._files.table import Block, Table, batch_rows

HEAD_ROWS = 60
_MOST_COMMENTS = 10_000
_PARSED_CELLS = 100_000
_SUMMARY = re.compile(r"((grand |sub)?total|sum|average|mean)s?:?", re.IGNORECASE)


class TextTable(Table):
    def __init__(
        self,
        place: str,
        stem: str,
        rows: Callable[[], Iterator[Row]],
        mark: str,
        hints: HeaderHints,
    ) -> None:
        head = first_rows(rows())
        if not head:
            raise ValueError(f"{place} is empty, or its first {MAX_EMPTY_ROWS:,} rows are.")
        if all(len(cells) == 1 for _, cells in head):
            # Whether a lone column's first word is a name shows only in whether it comes again.
            head = first_rows(rows(), 100 * HEAD_ROWS)
        header, self._first_row = find_header(head, place, hints)
        super().__init__(place, stem, list(map(as_typed, header)))
        self._rows = rows
        self._mark = mark
        self._needed = max((i + 1 for i, name in enumerate(header) if name.strip()), default=0)
        self.header_found = self.named

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        reader = NumberReader(self.place, self._mark)
        size = batch_rows(len(numbers))
        rows = self._picked([*numbers, *texts])
        step = max(1, _PARSED_CELLS // len(self.columns))
        parts: list[Block] = []
        while some := list(islice(rows, min(step, size - sum(map(len, parts))))):
            cells = pa.array(chain.from_iterable(c[: len(numbers)] for _, c in some), pa.string())
            values = reader.read(cells, partial(self._locate, some, numbers))
            words = np.empty((len(some), len(texts)), dtype=object)
            for slot in range(len(texts)):
                words[:, slot] = _as_typed([cells[len(numbers) + slot] for _, cells in some])
            lines = np.array([number for number, _ in some])
            parts.append(Block(values.reshape(len(some), len(numbers)), words, lines))
            if sum(map(len, parts)) == size:
                yield Block.joined(parts)
                parts = []
        if parts:
            yield Block.joined(parts)

    def wordy(self, columns: Sequence[int]) -> list[int]:
        rows = self._picked(columns)
        has_words = np.zeros(len(columns), dtype=bool)
        while some := list(islice(rows, max(1, _PARSED_CELLS // len(self.columns)))):
            cells = pa.array(chain.from_iterable(cells for _, cells in some), pa.string())
            has_words |= are_words(cells).reshape(len(some), len(columns)).any(axis=0)
        return [column for column, is_wordy in zip(columns, has_words, strict=True) if is_wordy]

    def _picked(self, columns: Sequence[int]) -> Iterator[Row]:
        for number, cells in self._data_rows():
            picked = list(map(cells.__getitem__, columns))
            if len("".join(picked)) > MAX_CELL:
                picked = [cell[: MAX_CELL + 1] for cell in picked]
            yield number, picked

    def _locate(self, rows: list[Row], numbers: Sequence[int], cell: int) -> tuple[int, str]:
        row, column = divmod(cell, len(numbers))
        return rows[row][0], self.columns[numbers[column]]

    def _data_rows(self) -> Iterator[Row]:
        width = len(self.columns)
        count = 0
        empty = 0
        with_cells = 0
        self.gaps = []
        for number, cells in self._rows():
            if not is_filled(cells):
                # Above the data, only a row of empty cells in a file with no header may be data.
                if number > self._first_row or (len(cells) == width and not self.named):
                    empty = empty + 1
                    with_cells = with_cells + (len(cells) >= width)
                elif number == self._first_row:
                    empty += 1
                if empty > MAX_EMPTY_ROWS:
                    raise ValueError(
                        f"{self.place} has over {MAX_EMPTY_ROWS:,} empty rows in a row."
                    )
                continue
            if number < self._first_row:
                empty = 0
                continue
            if len(cells) != width:
                if len(cells) < (self._needed or width) or is_filled(cells[width:]):
                    raise ValueError(
                        f"{self.place}, row {number}: it has {len(cells)} cells, but the table "
                        f"has {width} columns. Look for a stray or missing separator or quote."
                    )
                cells = (cells + [""] * width)[:width]
            self.gaps += [count] * min(empty, 100)
            count = count + 1
            empty = 0
            with_cells = 0
            last = cells
            yield number, cells
        if not count:
            raise ValueError(f"{self.place} has a header but no rows.")
        self.ends_empty = bool(with_cells)
        word = next(cell for cell in last if cell.strip()).strip()
        if _SUMMARY.fullmatch(word):
            warnings.warn(
                f"{self.place}: the last row starts with {word!r}, and is read like any other. "
                "If it sums up the rest, remove it.",
                stacklevel=1,
            )
        if self.gaps or with_cells:
            warnings.warn(
                f"{self.place}: passed over {len(self.gaps) + with_cells} empty rows. To keep a "
                "row that has no readings, write NA in it.",
                stacklevel=1,
            )


def is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _as_typed(cells: list[str]) -> list[str]:
    return list(map(as_typed if "'" in "".join(cells) else str.strip, cells))


def first_rows(rows: Iterator[Row], most: int = HEAD_ROWS) -> list[Row]:
    """Return the first filled rows. Of the # lines above them, only the last may be a header."""
    filled = (
        (number, [cell[:MAX_CELL] for cell in cells])
        for number, cells in islice(rows, MAX_EMPTY_ROWS)
        if is_filled(cells)
    )
    comments: list[Row] = []
    for count, row in enumerate(filled):
        if not is_comment(row[1]):
            return [*comments[-1:], row, *islice(filled, most - 1)]
        comments = [*comments[:most], row]
        if count > _MOST_COMMENTS:
            break
    return comments[:most]  # they are data, such as ids that start with #
