"""Hold a .mat file to the limits before SciPy loads it, which cannot size the inside of a cell."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from demur._files.limits import MAX_SPARSE_SIDE, check_cells

_MATRIX, _COMPRESSED = 14, 15
_CONTAINERS, _SPARSE = (1, 2, 3), 5  # classes: cell, struct and object; sparse
_CELL_COST = 100  # an array in a cell takes about as much memory as so many numbers
_CHUNK = 1 << 20
_DEEPEST = 20


class _Stream:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._buffer, self._at, self.position = chunks, b"", 0, 0

    def take(self, size: int, keep: bool = True) -> bytes:
        parts, self.position = [], self.position + size
        while size > len(self._buffer) - self._at:
            parts += [self._buffer[self._at :]] if keep else []
            size -= len(self._buffer) - self._at
            self._buffer, self._at = next(self._chunks), 0
        self._at += size
        return b"".join([*parts, self._buffer[self._at - size : self._at]]) if keep else b""


def _chunks(file: BinaryIO, size: int, compressed: bool) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while size > 0 and (data := file.read(min(size, _CHUNK))):
        size -= len(data)
        while compressed and data:
            yield inflater.decompress(data, _CHUNK)
            data = inflater.unconsumed_tail
        yield data
    yield inflater.flush()


def check_mat_sizes(path: Path) -> None:
    cells = 0

    def matrix(stream: _Stream, size: int, depth: int) -> None:
        nonlocal cells
        end = stream.position + size
        if not size:
            return
        _, _, flags, stored, _, length = struct.unpack(order + "6I", stream.take(24))
        padded = stream.take(min(length + -length % 8, 256))
        shape = struct.unpack(f"{order}{length // 4}I", padded[:length])
        if (kind := flags & 0xFF) == _SPARSE and max(shape) > MAX_SPARSE_SIDE:
            raise OverflowError(
                f"a sparse matrix of {shape}; the limit is {MAX_SPARSE_SIDE:,} a side"
            )
        count = stored if kind == _SPARSE else math.prod(shape)
        check_cells(path, cells := cells + count * (_CELL_COST if kind in _CONTAINERS else 1))
        if depth > _DEEPEST:
            raise OverflowError(f"cells nested deeper than the limit, which is {_DEEPEST}")
        while kind in _CONTAINERS and stream.position < end:
            tag, length = struct.unpack(order + "II", stream.take(8))
            if tag == _MATRIX:
                matrix(stream, length, depth + 1)
            elif tag < 1 << 16:  # a small element lies within its tag
                stream.take(length + -length % 8, keep=False)
        if depth:
            stream.take(max(end - stream.position, 0), keep=False)

    with path.open("rb") as file:
        if (ending := file.read(128)[-2:]) not in (b"IM", b"MI"):
            return  # version 4 has neither cells nor compression
        order = "<" if ending == b"IM" else ">"
        while len(tag := file.read(8)) == 8:
            (kind, size), start = struct.unpack(order + "II", tag), file.tell()
            stream = _Stream(_chunks(file, size, kind == _COMPRESSED))
            try:
                with suppress(StopIteration, struct.error, zlib.error):  # SciPy names the damage
                    if kind == _COMPRESSED:
                        matrix(stream, struct.unpack(order + "II", stream.take(8))[1], 0)
                    elif kind == _MATRIX:
                        matrix(stream, size, 0)
            except OverflowError as error:
                raise ValueError(f"{path} holds {error}.") from None
            file.seek(start + size)
