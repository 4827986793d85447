"""A table made of rows of text, read a few at a time."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from demur._tables.formats.cells import NumberReader
from demur._tables.formats.header import HeaderHints, Row, find_header
from demur._tables.table import Block, Table, batch_rows

HEAD_ROWS = 60
_PARSED_CELLS = 100_000
_SUMMARY = re.compile(r"((grand |sub)?total|sum|average|mean)s?:?", re.IGNORECASE)


class TextTable(Table):
    def __init__(
        self, path: Path, rows: Callable[[], Iterator[Row]], mark: str, hints: HeaderHints
    ) -> None:
        head = list(islice((row for row in rows() if is_filled(row[1])), HEAD_ROWS))
        if not head:
            raise ValueError(f"{path} is empty.")
        if all(len(cells) == 1 for _, cells in head):
            # Whether a lone column's first word is a name shows only in whether it comes again.
            head = list(islice((row for row in rows() if is_filled(row[1])), 100 * HEAD_ROWS))
        header, self._first_row = find_header(head, str(path), hints)
        super().__init__(str(path), path.stem, header)
        self._rows, self._mark = rows, mark
        self._needed = max((i + 1 for i, name in enumerate(header) if name.strip()), default=0)

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        rows, reader, width = (
            self._data_rows(),
            NumberReader(self.place, self._mark),
            len(self.columns),
        )
        step, size = max(1, _PARSED_CELLS // width), batch_rows(len(numbers))
        parts: list[Block] = []
        while some := list(islice(rows, min(step, size - sum(map(len, parts))))):
            cells = pa.array(chain.from_iterable(own for _, own in some), pa.string())
            wanted = np.add.outer(width * np.arange(len(some)), np.array(numbers, dtype=int))
            values = reader.read(cells.take(wanted.ravel()), partial(self._locate, some, numbers))
            words = np.array([[own[i].strip() for i in texts] for _, own in some], dtype=object)
            parts.append(Block(values.reshape(wanted.shape), words, np.array([n for n, _ in some])))
            if sum(map(len, parts)) == size:
                yield Block.joined(parts)
                parts = []
        if parts:
            yield Block.joined(parts)

    def _locate(self, rows: list[Row], numbers: Sequence[int], cell: int) -> tuple[int, str]:
        row, column = divmod(cell, len(numbers))
        return rows[row][0], self.columns[numbers[column]]

    def _data_rows(self) -> Iterator[Row]:
        width, count, empty, self.gaps = len(self.columns), 0, 0, []
        for number, cells in self._rows():
            if number < self._first_row:
                continue
            if not is_filled(cells):
                empty += 1
                continue
            if len(cells) != width:
                if len(cells) < (self._needed or width) or is_filled(cells[width:]):
                    raise ValueError(
                        f"{self.place}, row {number}: it has {len(cells)} cells, but the table "
                        f"has {width} columns. Look for a stray or missing separator or quote."
                    )
                cells = (cells + [""] * width)[:width]
            self.gaps += [count] * empty
            count, empty, last = count + 1, 0, cells
            yield number, cells
        if not count:
            raise ValueError(f"{self.place} has a header but no rows.")
        if _SUMMARY.fullmatch(word := next(cell for cell in last if cell.strip()).strip()):
            warnings.warn(
                f"{self.place}: the last row starts with {word!r}, and is read like any other. "
                "If it sums up the rest, remove it.",
                stacklevel=1,
            )
        if self.gaps:
            warnings.warn(
                f"{self.place}: passed over {len(self.gaps)} empty rows. To keep a row that has "
                "no readings, write NA in it.",
                stacklevel=1,
            )


def is_filled(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)
