"""A Parquet file, or a folder of them, read in pieces that can also go to a cluster."""

import re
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

from demur._tables.formats.cells import NumberReader
from demur._tables.table import BATCH_ROWS, Block, Table, as_text, batch_rows

_PIECE_ROWS = 50_000
_LARGE_ROW_GROUP = 16_000_000  # bytes
_COLUMNS_AT_ONCE = 8


@dataclass(frozen=True)
class Piece:
    path: Path
    row_groups: list[int]
    rows_before: int
    keys: dict[str, str]  # columns that stand in folder names, as in site=north/


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 14, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.pieces: list[Piece] = []
        self._names: list[str] = []
        n_rows, not_integers = 0, set[str]()
        for part in _files_in(path) if path.is_dir() else [path]:
            folders = part.relative_to(path).parts[:-1]
            keys = dict(unquote(name).split("=", 1) for name in folders if "=" in name)
            with _opened(part) as file:
                names = list(dict.fromkeys([*file.schema_arrow.names, *keys]))
                sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
                not_integers.update(
                    keys, (f.name for f in file.schema_arrow if not _is_integer(f.type))
                )
                if len(set(file.schema_arrow.names)) < len(file.schema_arrow.names):
                    raise ValueError(f"{part} has two columns of one name. Rename one.")
            self._names = self._names or names
            if strays := set(names) ^ set(self._names):
                raise ValueError(f"{part} differs from the first file in column {min(strays)!r}.")
            n_rows += sum(sizes)
            starts = np.cumsum([0, *sizes])[:-1]
            for piece in np.unique(starts // _PIECE_ROWS) if sum(sizes) else []:
                groups = np.flatnonzero(starts // _PIECE_ROWS == piece).tolist()
                self.pieces.append(Piece(part.absolute(), groups, int(starts[groups[0]]), keys))
        if not self.pieces:
            raise ValueError(f"There are no Parquet rows in {path}.")
        super().__init__(str(path), path.stem, self._names)
        self.likely_rows = n_rows
        self.integers = {i for i, name in enumerate(self._names) if name not in not_integers}

    def only(self, piece: Piece) -> "ParquetTable":
        part = copy(self)
        part.pieces = [piece]
        return part

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        number_names, text_names = ([self._names[i] for i in own] for own in (numbers, texts))
        size = batch_rows(len(numbers))
        for piece in self.pieces:
            with _opened(piece.path) as file:
                groups = (file.metadata.row_group(i) for i in piece.row_groups)
                is_large = max(group.total_byte_size for group in groups) > _LARGE_ROW_GROUP
                if is_large and len(numbers) > _COLUMNS_AT_ONCE:
                    yield from _through_disk(file, piece, number_names, text_names, size)
                else:
                    yield from _blocks(file, piece, number_names, text_names, size)


def _blocks(
    file: Any, piece: Piece, numbers: list[str], texts: list[str], size: int
) -> Iterator[Block]:
    stored, done = set(file.schema_arrow.names), piece.rows_before
    columns = [name for name in dict.fromkeys(numbers + texts) if name in stored]
    for batch in file.iter_batches(size, piece.row_groups, columns, use_threads=False):
        found = {key: pa.repeat(value, len(batch)) for key, value in piece.keys.items()}
        found |= zip(batch.schema.names, batch.columns, strict=True)
        values = np.empty((len(numbers), len(batch)))
        for slot, name in enumerate(numbers):
            values[slot] = _numbers(found[name], piece.path, name, done)
        words = np.empty((len(batch), len(texts)), dtype=object)
        for slot, name in enumerate(texts):
            words[:, slot] = [as_text(value) for value in found[name].to_pylist()]
        yield Block(values.T.copy(), words, done + 1 + np.arange(len(batch)))
        done += len(batch)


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


def _is_integer(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) and kind != pa.uint64())


def _files_in(folder: Path) -> list[Path]:
    def in_counting_order(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())

    files = (path for path in folder.rglob("*") if path.is_file())
    data = (f for f in files if not any(p[0] in "._" for p in f.relative_to(folder).parts))
    return sorted(data, key=in_counting_order)


def _numbers(column: Any, path: Path, name: str, rows_before: int) -> Any:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    if any(kind(column.type) for kind in kinds):
        return np.asarray(column.cast(pa.float64(), safe=False))
    cells = pa.array([as_text(value) for value in column.to_pylist()], pa.string())
    return NumberReader(str(path), ".").read(cells, lambda row: (rows_before + row + 1, name))
