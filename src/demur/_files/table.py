"""What every kind of file looks like once it is open."""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from demur._core.arrays import Ints, Labels, Matrix, stacked_rows
from demur._core.spelling import as_text, folded
from demur._data.recording import RECORDING, Recording
from demur._files.limits import MAX_COLUMNS

BATCH_CELLS = 1_000_000
BATCH_ROWS = 8192
BATCH_TEXT = 32_000_000  # characters, past which a batch of long texts ends early
SAMPLE_NAME = re.compile(r"(.+)_\[(\d+)\]\[(\d+)\]")  # a signal, its channel and its sample
_INDEX_NAMES = ("Unnamed: ", "__index_level_", "__null_dask_index__")

_Row = TypeVar("_Row")


def batch_rows(n_columns: int) -> int:
    return int(np.clip(BATCH_CELLS // max(n_columns, 1), 96, BATCH_ROWS))


def in_batches(
    rows: Iterable[_Row], length_of: Callable[[_Row], int], most_rows: int, most_text: int
) -> Iterator[list[_Row]]:
    """Yield lists that end at `most_rows` rows, or once they hold `most_text` characters."""
    batch: list[_Row] = []
    length = 0
    for row in rows:
        batch.append(row)
        length += length_of(row)
        if len(batch) == most_rows or length >= most_text:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class Block:
    numbers: Matrix
    texts: Labels  # (rows, text columns), of str objects
    rows: Ints  # as the user would count them

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: slice | Ints) -> "Block":
        return Block(self.numbers[rows], self.texts[rows], self.rows[rows])

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        return cls(
            stacked_rows([block.numbers for block in blocks]),
            np.vstack([block.texts for block in blocks]),
            np.concatenate([block.rows for block in blocks]),
        )


class Table(ABC):
    """Columns without a name are called by their position, from 1."""

    def __init__(self, place: str, stem: str, header: Sequence[str]) -> None:
        if len(header) > MAX_COLUMNS:
            raise ValueError(f"{place} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
        self.place = place
        self.stem = stem
        self.folder = os.getcwd()  # where the paths in it start
        self.named = any(name.strip() for name in header)
        self.columns = [name.strip() or str(i + 1) for i, name in enumerate(header)]
        # Under a header, a nameless column is a row index or a stray separator: never a feature.
        self.nameless = {
            i
            for i, name in enumerate(header)
            if self.named and (not name.strip() or name.startswith(_INDEX_NAMES))
        }
        # The column in which pandas, Dask or R named the rows.
        indexes = (i for i in sorted(self.nameless) if i == 0 or header[i].startswith("__"))
        self.index = next(indexes, None)
        self.integers: set[int] = set()  # columns that the file itself types as whole numbers
        self.categorical: set[int] = set()  # or as categories
        self.starts: dict[int, int] = {}  # for each column that is a path, the one it starts from
        self.gaps: list[int] = []  # for each empty row above another, the rows before it
        self.ends_empty = False
        self.header_found: bool | None = None  # where that is a matter of judgement
        self.is_one_view = False  # whatever its names' prefixes are
        self.signal: tuple[int, int] | None = None  # channels and samples, if it is one
        self._positions = defaultdict(list)
        for position, name in enumerate(self.columns):
            self._positions[folded(name)].append(position)
        if self.columns:  # NumPy writes "# " before the first name
            self._positions.setdefault(folded(f"# {self.columns[0]}"), [0])

    @cached_property
    def recording(self) -> Recording | None:
        """What `demur windows` said of its signals."""
        at = self.find(RECORDING) if self.named else None
        if at is None:
            return None
        # A later row knows of the devices that came later.
        (last,) = deque(self.read([], [at]), maxlen=1)
        return Recording.from_json(last.texts[-1, 0], self.place)

    @property
    def can_turn(self) -> bool:
        return not self.is_one_view and len(self.columns) > 1

    def count_rows(self, most: int) -> int:
        """Return about how many dense rows it has, if that is quick. It may stop past `most`."""
        return 0

    def wordy(self, columns: Sequence[int]) -> list[int]:
        """Return the columns, among these, that may hold something other than numbers."""
        return []

    @abstractmethod
    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        """Yield all rows, with some columns as numbers and some as text."""

    def first_filled(self, column: int) -> str:
        """Return the column's first cell that is not empty, or "" if it has none."""
        cells = (cell for block in self.read([], [column]) for cell in block.texts[:, 0])
        return next(filter(None, cells), "")

    def find(self, name: str | None) -> int | None:
        positions = [] if name is None else self._positions.get(folded(name), [])
        if len(positions) > 1:
            positions = [i for i in positions if i not in self.nameless] or positions
            positions = [i for i in positions if self.columns[i] == name] or positions
        if len(positions) > 1:
            raise ValueError(f"{self.place} has more than one column {name!r}. Rename one.")
        return positions[0] if positions else None

    @cached_property
    def named_signals(self) -> dict[str, list[int]]:
        """The columns of each signal that it holds by name, in the order of their samples."""
        signals = defaultdict(list)
        for at, name in enumerate(self.columns):
            if name.endswith("]") and (match := SAMPLE_NAME.fullmatch(name)):
                signals[match[1]].append((int(match[2]), int(match[3]), at))
        return {view: [at for *_, at in sorted(samples)] for view, samples in signals.items()}

    def shape_of(self, columns: list[int]) -> tuple[int, int] | None:
        """Return the channels and samples, if these columns are a signal."""
        if columns not in self.named_signals.values():
            return self.signal if len(columns) == len(self.columns) else None
        last = SAMPLE_NAME.fullmatch(self.columns[columns[-1]])
        shape = (int(last[2]) + 1, int(last[3]) + 1) if last else (0, 0)
        if shape[0] * shape[1] != len(columns):
            raise ValueError(f"{self.place} lacks some samples before {self.columns[columns[-1]]}.")
        return shape

    def matching(self, pattern: str) -> list[int]:
        wanted = folded(pattern)
        return self._positions.get(wanted) or [
            i for i, name in enumerate(self.columns) if fnmatchcase(folded(name), wanted)
        ]


class ArrayTable(Table):
    """A matrix of numbers, or one named column of labels or ids."""

    def __init__(self, place: str, stem: str, values: Matrix, name: str | None = None) -> None:
        signal = values.shape[1:] if values.ndim == 3 else None
        values = values.reshape(len(values), -1) if signal else values
        super().__init__(place, stem, [""] * values.shape[1] if name is None else [name])
        self.values = values
        self.signal = signal
        if name is not None and values.dtype.kind in "iuf":
            self.integers = (
                {0} if ((np.abs(values) < 2**53) & (values.round() == values)).all() else set()
            )

    @property
    def can_turn(self) -> bool:
        return False

    def count_rows(self, most: int) -> int:
        return 0 if sparse.issparse(self.values) else len(self.values)

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        values = self.values
        every = list(numbers) == list(range(len(self.columns)))
        if numbers and values.dtype.kind not in "biuf":
            raise ValueError(f"{self.place} holds {values.dtype} values, not real numbers.")
        stored = values.nnz // max(values.shape[0], 1) if sparse.issparse(values) else len(numbers)
        step = batch_rows(stored)
        for start in range(0, values.shape[0], step):
            block = values[start : start + step]
            words = np.empty((block.shape[0], len(texts)), dtype=object)
            for slot, column in enumerate(texts):
                words[:, slot] = [as_text(value) for value in block[:, column].tolist()]
            rows = start + 1 + np.arange(block.shape[0])
            if not numbers:
                block = np.empty((len(rows), 0))
            yield Block(block if every or not numbers else block[:, list(numbers)], words, rows)
