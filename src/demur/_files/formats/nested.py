"""A table with further columns, each of which a dotted path takes out of cells of JSON."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from demur._core.dotted_paths import split_path, value_at
from demur._core.strict_json import parsed_cell
from demur._files.formats.cells import numbers_in
from demur._files.formats.json_lines import cell_texts
from demur._files.table import Block, Table

_Path = tuple[int, list[str]]  # the column that it starts from, and the keys within its cells


def with_path_columns(table: Table, names: Iterable[str]) -> Table:
    """Return the table with a column for each name that is a path to a value in some row."""
    paths = {}
    for name in dict.fromkeys(names) if table.named else ():
        first, *keys = split_path(name)
        column = table.find(first) if keys and table.find(name) is None else None
        if column is not None and _some_row_has(table, (column, keys)):
            paths[name] = column, keys
    return NestedTable(table, paths) if paths else table


def _some_row_has(table: Table, path: _Path) -> bool:
    column, keys = path
    cells = (cell for block in table.read([], [column]) for cell in block.texts[:, 0])
    return any(value_at(parsed_cell(cell), keys) is not None for cell in cells)


class NestedTable(Table):
    def __init__(self, table: Table, paths: dict[str, _Path]) -> None:
        super().__init__(table.place, table.stem, [*table.columns, *paths])
        self._table = table
        self._paths = dict(enumerate(paths.values(), len(table.columns)))
        self.folder = table.folder
        self.nameless = table.nameless
        self.index = table.index
        self.integers = table.integers
        self.categorical = table.categorical
        self.header_found = table.header_found
        self.starts = table.starts | {at: start for at, (start, _) in self._paths.items()}

    def count_rows(self, most: int) -> int:
        return self._table.count_rows(most)

    def wordy(self, columns: Sequence[int]) -> list[int]:
        own = self._table.wordy([at for at in columns if at not in self._paths])
        return [at for at in columns if at in own or at in self._paths]

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        own_numbers = [at for at in numbers if at not in self._paths]
        own_texts = [at for at in texts if at not in self._paths]
        paths = {at: self._paths[at] for at in (*numbers, *texts) if at in self._paths}
        starts = list({start for start, _ in paths.values()})
        for block in self._table.read(own_numbers, [*own_texts, *starts]):
            cells: dict[int, Any] = dict(zip([*own_texts, *starts], block.texts.T, strict=True))
            parsed = {start: list(map(parsed_cell, cells[start])) for start in starts}
            for at, (start, keys) in paths.items():
                cells[at] = cell_texts([value_at(value, keys) for value in parsed[start]])
            values = np.empty((len(block), len(numbers)))
            values[:, [at not in paths for at in numbers]] = block.numbers
            for slot, at in enumerate(numbers):
                if at in paths:
                    values[:, slot] = numbers_in(
                        cells[at], self.place, self.columns[at], block.rows
                    )
            words = np.empty((len(block), len(texts)), dtype=object)
            for slot, at in enumerate(texts):
                words[:, slot] = cells[at]
            yield Block(values, words, block.rows)
        self.gaps = self._table.gaps
        self.ends_empty = self._table.ends_empty
