"""Read the variables of a .mat file. Its sizes are checked first, which SciPy cannot do."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import scipy.io
from scipy.io.matlab import MatReadError, matfile_version

from demur._files.limits import MAX_SPARSE_SIDE, check_cells

_UNREADABLE = (IndexError, MatReadError, OSError, TypeError, ValueError, zlib.error)
_MATRIX = 14
_COMPRESSED = 15
# classes: cell, struct and object; sparse
_CONTAINERS = (1, 2, 3)
_SPARSE = 5
_CELL_COST = 100  # an array in a cell takes about as much memory as so many numbers
_CHUNK = 1 << 20
_DEEPEST = 20


def read_mat(path: Path, likely_names: list[str]) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            is_hdf5 = matfile_version(file)[0] == 2
    except _UNREADABLE as error:
        raise ValueError(f"{path} is not a MATLAB file: {error}") from error
    if is_hdf5:
        raise ValueError(
            f"{path} is a MATLAB v7.3 file. In MATLAB, load it and resave it with "
            "save('name.mat', '-v7')."
        )
    check_mat_sizes(path)
    try:
        listing = scipy.io.whosmat(path, appendmat=False)
    except _UNREADABLE:
        # Some published files end in stray bytes. Asked for by name, what precedes them opens.
        arrays = {}
        for name in likely_names:
            with suppress(*_UNREADABLE):
                arrays[name] = scipy.io.loadmat(path, variable_names=[name])[name]
        if not arrays:
            raise ValueError(f"{path} is damaged: none of its variables can be read.") from None
        return arrays
    check_cells(path, sum(math.prod(shape) for _, shape, kind in listing if kind != "sparse"))
    try:
        variables = scipy.io.loadmat(path, appendmat=False)
    except _UNREADABLE as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}


class _Stream:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = b""
        self._at = 0
        self.position = 0

    def take(self, size: int, keep: bool = True) -> bytes:
        parts = []
        self.position = self.position + size
        while size > len(self._buffer) - self._at:
            parts += [self._buffer[self._at :]] if keep else []
            size -= len(self._buffer) - self._at
            self._buffer = next(self._chunks)
            self._at = 0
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
        kind = flags & 0xFF
        if kind == _SPARSE and max(shape) > MAX_SPARSE_SIDE:
            raise OverflowError(
                f"a sparse matrix of {shape}; the limit is {MAX_SPARSE_SIDE:,} a side"
            )
        count = stored if kind == _SPARSE else math.prod(shape)
        cells = cells + count * (_CELL_COST if kind in _CONTAINERS else 1)
        check_cells(path, cells)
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
        ending = file.read(128)[-2:]
        if ending not in (b"IM", b"MI"):
            return  # version 4 has neither cells nor compression
        order = "<" if ending == b"IM" else ">"
        while len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(order + "II", tag)
            start = file.tell()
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
