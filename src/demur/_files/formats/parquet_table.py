"""A Parquet file, or a folder of them, read in pieces that can also go to a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demur._core.paths import files_in
from demur._files.formats.cells import (
    column_numbers,
    column_texts,
    has_integers,
    has_numbers,
)
from demur._files.limits import MAX_PARQUET_TEXT, check_cell_length
from demur._files.table import BATCH_ROWS, BATCH_TEXT, Block, Table, batch_rows

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_PIECE_ROWS = 50_000
_PIECE_BYTES = 200_000_000  # since Arrow holds all distinct texts of a piece until its end
_LARGE_ROW_GROUP = 16_000_000  # bytes
_COLUMNS_AT_ONCE = 8


@dataclass(frozen=True)
class Piece:
    path: Path
    row_groups: list[int]
    rows_before: int
    keys: dict[str, str]  # columns that stand in folder names, as in site=north/
    ranges: dict[str, tuple[int, int]]  # the start and step of an index that pandas did not store


@contextmanager
def _opened(path: Path, texts: Sequence[str] = ()) -> Iterator[Any]:
    try:
        # As dictionaries, so that a long string that repeats is held once.
        with pq.ParquetFile(
            path, buffer_size=1 << 14, pre_buffer=False, read_dictionary=texts
        ) as file:
            yield file
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.pieces: list[Piece] = []
        self._names: list[str] = []
        n_rows = 0
        not_integers = set[str]()
        self._texts: set[str] = set()
        indexes = list[str]()
        categorical = set[str]()
        if (path / "_delta_log").exists():
            raise ValueError(
                f"{path} is a Delta Lake table, whose files also hold deleted rows. Export it "
                "first, as with DeltaTable(path).to_pandas().to_parquet(...)."
            )
        for part in files_in(path, hidden="._") if path.is_dir() else [path]:
            folders = part.relative_to(path).parts[:-1]
            keys = dict(unquote(name).split("=", 1) for name in folders if "=" in name)
            keys = {key: "" if value == _NULL_FOLDER else value for key, value in keys.items()}
            with _opened(part) as file:
                stored, ranges = _pandas_index(file)
                indexes += [*stored, *ranges]
                names = list(dict.fromkeys([*file.schema_arrow.names, *keys, *ranges]))
                self._texts.update(
                    keys, (f.name for f in file.schema_arrow if not has_numbers(f.type))
                )
                categorical.update(
                    f.name for f in file.schema_arrow if pa.types.is_dictionary(f.type)
                )
                row_groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
                sizes = [group.num_rows for group in row_groups]
                if sum(sizes) != file.metadata.num_rows:
                    raise ValueError(f"{part} is damaged: its footer gives two counts of its rows.")
                weights = [max(group.total_byte_size, 0) for group in row_groups]
                not_integers.update(
                    keys, (f.name for f in file.schema_arrow if not has_integers(f.type))
                )
                if len(set(file.schema_arrow.names)) < len(file.schema_arrow.names):
                    raise ValueError(f"{part} has two columns of one name. Rename one.")
            self._names = self._names or names
            if strays := set(names) ^ set(self._names):
                raise ValueError(f"{part} differs from the first file in column {min(strays)!r}.")
            n_rows += sum(sizes)
            starts = np.cumsum([0, *sizes])[:-1]
            piece_of = starts // _PIECE_ROWS + np.cumsum([0, *weights])[:-1] // _PIECE_BYTES
            for piece in np.unique(piece_of) if sum(sizes) else []:
                groups = np.flatnonzero(piece_of == piece).tolist()
                self.pieces.append(
                    Piece(part.absolute(), groups, int(starts[groups[0]]), keys, ranges)
                )
        if not self.pieces:
            raise ValueError(f"There are no Parquet rows in {path}.")
        super().__init__(str(path), path.stem, self._names)
        self._n_rows = n_rows
        self.nameless |= {self._names.index(name) for name in indexes}
        self.index = self._names.index(indexes[0]) if indexes else self.index
        self.categorical = {self._names.index(name) for name in categorical}
        self.integers = {i for i, name in enumerate(self._names) if name not in not_integers}

    def count_rows(self, most: int) -> int:
        return self._n_rows

    def wordy(self, columns: Sequence[int]) -> list[int]:
        return [column for column in columns if self._names[column] in self._texts]

    def only(self, piece: Piece) -> "ParquetTable":
        part = copy(self)
        part.pieces = [piece]
        return part

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        number_names, text_names = (
            [self._names[i] for i in positions] for positions in (numbers, texts)
        )
        for piece in self.pieces:
            words = self._texts.intersection(number_names + text_names) - set(piece.keys)
            with _opened(piece.path) as file:
                groups = [file.metadata.row_group(i) for i in piece.row_groups]
                strings = [name for name in words if _is_string(file.schema_arrow.field(name).type)]
            size = batch_rows(len(numbers))
            if words:
                size = min([size, *(_rows_in_a_batch_of_text(g) for g in groups if g.num_rows)])
            with _opened(piece.path, strings) as file:
                is_large = max(group.total_byte_size for group in groups) > _LARGE_ROW_GROUP
                if is_large and len(numbers) > _COLUMNS_AT_ONCE:
                    yield from _through_disk(file, piece, number_names, text_names, size)
                else:
                    yield from _blocks(file, piece, number_names, text_names, size)


def _blocks(
    file: Any, piece: Piece, numbers: list[str], texts: list[str], size: int
) -> Iterator[Block]:
    stored = set(file.schema_arrow.names)
    done = piece.rows_before
    columns = [name for name in dict.fromkeys(numbers + texts) if name in stored]
    for batch in file.iter_batches(size, piece.row_groups, columns, use_threads=False):
        _check_text_sizes(piece.path, batch)
        arrays = {key: pa.repeat(value, len(batch)) for key, value in piece.keys.items()}
        for key, (start, step) in piece.ranges.items():
            arrays[key] = pa.array(start + step * (done + np.arange(len(batch))))
        arrays |= zip(batch.schema.names, batch.columns, strict=True)
        rows = done + 1 + np.arange(len(batch))
        values = np.empty((len(numbers), len(batch)))
        for slot, name in enumerate(numbers):
            values[slot] = column_numbers(arrays[name], str(piece.path), name, rows)
        words = np.empty((len(batch), len(texts)), dtype=object)
        for slot, name in enumerate(texts):
            words[:, slot] = _texts(arrays[name], f"{piece.path}, column {name},")
        yield Block(values.T.copy(), words, rows)
        done += len(batch)
    stated = sum(file.metadata.row_group(i).num_rows for i in piece.row_groups)
    if done - piece.rows_before != stated:
        raise ValueError(f"{piece.path} is damaged: it lacks some rows that its footer counts.")


def _texts(column: Any, place: str) -> list[str]:
    try:
        cells = column_texts(column)
    except (KeyError, OverflowError, ValueError) as error:  # such as an unknown zone, or year 0
        raise ValueError(f"{place} has a cell that cannot be read: {error}") from error
    check_cell_length(place, max(map(len, cells), default=0))
    return cells


def _through_disk(
    file: Any, piece: Piece, numbers: list[str], texts: list[str], size: int
) -> Iterator[Block]:
    """Like `_blocks`, a few columns at a time: each open column takes up to a few megabytes."""
    with TemporaryFile() as spool:
        stripes = []
        for first in range(0, len(numbers), _COLUMNS_AT_ONCE):
            names = numbers[first : first + _COLUMNS_AT_ONCE]
            stripes.append((spool.tell(), first, len(names)))
            for block in _blocks(file, piece, names, [], BATCH_ROWS):
                spool.write(block.numbers.data)
        for block in _blocks(file, piece, [], texts, size):
            values = np.empty((len(block), len(numbers)))
            done = block.rows[0] - 1 - piece.rows_before
            for offset, first, width in stripes:
                spool.seek(offset + 8 * width * done)
                stripe = np.frombuffer(spool.read(8 * width * len(block)))
                values[:, first : first + width] = stripe.reshape(-1, width)
            yield Block(values, block.texts, block.rows)


def _is_string(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _pandas_index(file: Any) -> tuple[list[str], dict[str, tuple[int, int]]]:
    """Return the stored columns that were a frame's index, and the ranges that were."""
    try:
        levels = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = {
            str(level["name"]): (int(level["start"]), int(level["step"]))
            for level in levels
            if isinstance(level, dict) and level["name"] not in (None, *file.schema_arrow.names)
        }
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return [], {}
    return [level for level in levels if level in file.schema_arrow.names], ranges


def _rows_in_a_batch_of_text(group: Any) -> int:
    # By the size of the whole group: Arrow aborts the process when asked for a damaged column's.
    return max(1, int(BATCH_TEXT * group.num_rows // max(group.total_byte_size, 1)))


def _check_text_sizes(path: Path, batch: Any) -> None:
    """Refuse a column that unpacks too far. Its dictionary grows until its piece ends."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if column.get_total_buffer_size() > MAX_PARQUET_TEXT:
            raise ValueError(
                f"{path}: the column {name!r} unpacks to over the limit of {MAX_PARQUET_TEXT:,} "
                "bytes in one row group. Write smaller row groups, or pass over it with --ignore."
            )
