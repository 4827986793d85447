"""Read the variables of a .mat file."""

import math
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import scipy.io
from scipy.io.matlab import MatReadError, matfile_version

from demur._files.formats.mat_sizes import check_mat_sizes
from demur._files.limits import check_cells

_UNREADABLE = (IndexError, MatReadError, OSError, TypeError, ValueError, zlib.error)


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
        found = {}
        for name in likely_names:
            with suppress(*_UNREADABLE):
                found[name] = scipy.io.loadmat(path, variable_names=[name])[name]
        if not found:
            raise ValueError(f"{path} is damaged: none of its variables can be read.") from None
        return found
    check_cells(path, sum(math.prod(shape) for _, shape, kind in listing if kind != "sparse"))
    try:
        variables = scipy.io.loadmat(path, appendmat=False)
    except _UNREADABLE as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}
