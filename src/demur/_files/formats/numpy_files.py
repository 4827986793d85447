"""Read .npy and .npz files, checking what they claim before any memory is taken."""

import math
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from demur._core.arrays import Floats, Matrix
from demur._files.limits import MAX_SPARSE_SIDE, check_cells


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        EOFError,
        KeyError,
        RuntimeError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(
            f"{path} is not a NumPy file of numbers or text, or is damaged: {error}"
        ) from error


def read_npy(path: Path) -> Floats:
    """Return a memory map, so that the file's size is no limit."""
    with _reading(path):
        return np.asarray(npy.open_memmap(path, mode="r"))


def npz_names(path: Path) -> list[str]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_npz(path: Path, wanted: Collection[str], least_bytes: int = 8) -> dict[str, Floats]:
    """`least_bytes` is what a value will take once it is read: 8 as a number."""
    cells = 0
    with _reading(path), zipfile.ZipFile(path) as archive:
        for name in wanted:
            with archive.open(f"{name}.npy") as member:
                first = npy.read_magic(member) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                shape, _, dtype = header(member)
            cells += (
                math.prod(max(side, 1) for side in shape) * max(dtype.itemsize, least_bytes) // 8
            )
    check_cells(path, cells)
    with _reading(path), np.load(path, allow_pickle=False) as arrays:
        return {name: arrays[name] for name in wanted}


def read_sparse(path: Path) -> Matrix:
    """Read what `scipy.sparse.save_npz` wrote, once `read_npz` has checked its size."""
    with _reading(path):
        matrix = sparse.load_npz(path)
        if max(matrix.shape) > MAX_SPARSE_SIDE:
            raise ValueError(f"it is longer than the limit, {MAX_SPARSE_SIDE:,}")
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        return sparse.csr_array(matrix)
