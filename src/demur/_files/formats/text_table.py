"""A table made of rows of text, read a few at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur._core.arrays import Floats, Ints, Labels
from demur._core.notes import warn
from demur._core.spelling import as_typed
from demur._files.formats.cells import NumberReader, are_words
from demur._files.formats.header import HeaderHints, Row, find_header, is_comment
from demur._files.limits import MAX_CELL, MAX_EMPTY_ROWS
from demur._files.table import BATCH_TEXT, Block, Table, batch_rows, in_batches

HEAD_ROWS = 60
_MOST_COMMENTS = 10_000
_PARSED_CELLS = 100_000
_SUMMARY = re.compile(r"((grand |sub)?total|sum|average|mean)s?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Run:
    """Rows of the table's width, none of them empty."""

    first: int
    columns: list[Any]  # of pyarrow


class TextTable(Table):
    def __init__(
        self,
        place: str,
        stem: str,
        rows: Callable[[], Iterator[Row]],
        mark: str,
        hints: HeaderHints,
        body: "Callable[[int, int], Iterator[Row | Run]] | None" = None,
    ) -> None:
        """`body` is a quicker way to all rows, given the first of the data and the width."""
        head = first_rows(rows())
        if not head:
            raise ValueError(f"{place} is empty, or its first {MAX_EMPTY_ROWS:,} rows are.")
        if all(len(cells) == 1 for _, cells in head):
            # Whether a lone column's first word is a name shows only in whether it comes again.
            head = first_rows(rows(), 100 * HEAD_ROWS)
        header, self._first_row = find_header(head, place, hints)
        super().__init__(place, stem, list(map(as_typed, header)))
        if self.named and _is_a_rule(dict(head).get(self._first_row, [])):
            warn(f"{place}: row {self._first_row} has only dashes, and is passed over.")
            self._first_row += 1
        self._rows = partial(body, self._first_row, len(self.columns)) if body else rows
        self._mark = mark
        self._needed = max((i + 1 for i, name in enumerate(header) if name.strip()), default=0)
        self.header_found = self.named

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        reader = NumberReader(self.place, self._mark)
        size = batch_rows(len(numbers))
        parts: list[Block] = []
        length = 0
        for rows, cells in self._pieces([*numbers, *texts]):
            n_rows = len(rows)
            n_numbers = n_rows * len(numbers)
            values = self._numbers(reader, cells[:n_numbers], rows, numbers)
            words = _as_typed(cells[n_numbers:]).reshape(len(texts), n_rows).T
            parts.append(Block(values, words, rows))
            length += cells[n_numbers:].nbytes
            if length >= BATCH_TEXT:
                joined = Block.joined(parts)
                yield from (joined.take(slice(at, at + size)) for at in range(0, len(joined), size))
                parts, length = [], 0
            elif sum(map(len, parts)) >= size:
                joined = Block.joined(parts)
                n_whole = len(joined) // size * size
                yield from (joined.take(slice(at, at + size)) for at in range(0, n_whole, size))
                parts = [joined.take(slice(n_whole, None))] if n_whole < len(joined) else []
                length = 0
        if parts:
            yield Block.joined(parts)

    def _numbers(
        self, reader: NumberReader, cells: Any, rows: Ints, columns: Sequence[int]
    ) -> Floats:
        def locate(cell: int) -> tuple[int, str]:
            row, column = divmod(cell, len(columns))
            return int(rows[row]), self.columns[columns[column]]

        # Row by row, so that the first bad cell is named.
        order = np.arange(len(cells)).reshape(len(columns), len(rows)).T.ravel()
        return reader.read(cells.take(order), locate).reshape(len(rows), len(columns))

    def wordy(self, columns: Sequence[int]) -> list[int]:
        has_words = np.zeros(len(columns), dtype=bool)
        for rows, cells in self._pieces(columns):
            has_words |= are_words(cells).reshape(len(columns), len(rows)).any(axis=1)
        return [column for column, is_wordy in zip(columns, has_words, strict=True) if is_wordy]

    def _pieces(self, columns: Sequence[int]) -> Iterator[tuple[Ints, Any]]:
        """Yield the numbers of some rows, and their cells as one array, column after column."""
        nothing = pa.array([], pa.string())
        step = max(1, _PARSED_CELLS // len(self.columns))
        for are_runs, parts in groupby(self._data_rows(), lambda part: isinstance(part, Run)):
            for run in cast("Iterator[Run]", parts) if are_runs else ():
                cells = pa.concat_arrays([nothing, *(run.columns[at] for at in columns)])
                yield run.first + np.arange(len(run.columns[0])), cells
            picked = (_picked(row, columns) for row in cast("Iterator[Row]", parts))
            for some in in_batches(picked, _length, step, BATCH_TEXT):
                numbers, rows = zip(*some, strict=True)
                yield np.array(numbers), pa.array(chain(*zip(*rows, strict=True)), pa.string())

    def _data_rows(self) -> Iterator[Row | Run]:
        width = len(self.columns)
        count = 0
        empty = 0
        with_cells = 0
        self.gaps = []
        for part in self._rows():
            if isinstance(part, Run):
                self.gaps += [count] * min(empty, 100)
                count += len(part.columns[0])
                empty = with_cells = 0
                last = [column[-1].as_py() for column in part.columns]
                yield part
                continue
            number, cells = part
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
            warn(
                f"{self.place}: the last row starts with {word!r}, and is read like any other. "
                "If it sums up the rest, remove it."
            )
        if self.gaps or with_cells:
            warn(
                f"{self.place}: passed over {len(self.gaps) + with_cells} empty rows. To keep a "
                "row that has no readings, write NA in it."
            )


def is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _is_a_rule(cells: list[str]) -> bool:
    return len(cells) > 1 and all(re.fullmatch(r"-+|==+", cell.strip()) for cell in cells)


def _picked(row: Row, columns: Sequence[int]) -> Row:
    return row[0], list(map(row[1].__getitem__, columns))


def _length(row: Row) -> int:
    return sum(map(len, row[1]))


def _as_typed(cells: Any) -> Labels:
    texts = np.array(cells.to_numpy(zero_copy_only=False))
    is_untidy = pc.match_substring_regex(cells, r"^['\pZ\pC]|[\pZ\pC]$")
    rows = np.flatnonzero(is_untidy.to_numpy(zero_copy_only=False))
    texts[rows] = np.fromiter(map(as_typed, texts[rows]), object, len(rows))
    return texts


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
