"""Data frames of any library, and pairing inputs by who their rows are."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_into_series
from narwhals.stable.v2.dependencies import is_pandas_like_dataframe as is_pandas_frame
from narwhals.stable.v2.dependencies import is_pandas_like_series as is_pandas_series

from demur._core.arrays import Floats, Ints, Labels
from demur._core.notes import warn


def is_frame(table: Any) -> bool:
    return not isinstance(table, np.ndarray) and bool(is_into_dataframe(table))


def header_of(table: Any) -> list[Any]:
    """Return a frame's column labels as they are, and none for anything else."""
    if isinstance(table, np.ndarray):
        return []
    if is_pandas_frame(table):  # narwhals refuses repeated names, which unused columns may have
        return list(table.columns.tolist())
    return list(nw.from_native(table).columns) if is_frame(table) else []


def column_names(table: Any) -> list[str] | None:
    """Return a frame's column names. The default numbers 0, 1, ... name nothing."""
    header = header_of(table)
    return None if header == list(range(len(header))) else [str(name) for name in header]


def take_columns(table: Any, positions: Ints) -> Any:
    if is_pandas_frame(table):
        return table.iloc[:, positions]
    if is_frame(table):
        return nw.from_native(table)[:, positions.tolist()].to_native()
    if (np.diff(positions) == 1).all():  # a slice shares the table's memory
        return table[:, positions[0] : positions[-1] + 1]
    return table[:, positions]


def cells_of(table: Any, position: int) -> Labels:
    """Return one column as objects, with None where it is empty."""
    if not is_frame(table):
        return np.asarray(table[:, position], dtype=object)
    column = nw.from_native(take_columns(table, np.array([position])), eager_only=True)[:, 0]
    cells = np.fromiter(column.to_list(), object, len(column))
    cells[column.is_null().to_numpy()] = None
    return cells


def column_or_named(given: Any, X: Any, option: str) -> Any:
    """Return the column of X that a text names, and anything else as it is."""
    if not isinstance(given, str):
        return given
    header = column_names(X) or []
    if given not in header:
        raise ValueError(f"{option}={given!r} is no column of X. Give a value for each row.")
    return cells_of(X, header.index(given))


def is_categorical(table: Any, position: int) -> bool:
    if not is_frame(table):
        return False
    (kind,) = nw.from_native(take_columns(table, np.array([position]))).schema.dtypes()
    return kind in (nw.Categorical, nw.Enum)


def non_numeric_columns(table: Any) -> list[int]:
    """Return the positions of columns whose type is neither a number nor a truth value."""
    if is_pandas_frame(table):
        return [i for i, kind in enumerate(table.dtypes) if kind.kind not in "biufc"]
    if is_frame(table):
        kinds = nw.from_native(table).schema.dtypes()
        return [i for i, kind in enumerate(kinds) if not (kind.is_numeric() or kind == nw.Boolean)]
    return list(range(table.shape[1])) if table.dtype.kind in "OUS" else []


def numbers_of(table: Any) -> Floats:
    """Return a frame of numbers as one array, with NaN where it is empty."""
    if is_pandas_frame(table):
        single = all(kind == np.float32 for kind in table.dtypes)
        return np.asarray(table.to_numpy(np.float32 if single else float, na_value=np.nan))
    frame = nw.from_native(table, eager_only=True)
    single = all(kind == nw.Float32 for kind in frame.schema.dtypes())
    return np.asarray((frame if single else frame.select(nw.all().cast(nw.Float64))).to_numpy())


def like_frame(original: Any, values: Floats) -> Any:
    """Return values in the kind of frame, and with the names and index, of `original`."""
    if is_pandas_frame(original):
        return type(original)(values, index=original.index, columns=original.columns)
    if not is_frame(original):
        return values
    frame = nw.from_native(original, eager_only=True)
    return nw.from_numpy(values, frame.columns, backend=frame.implementation).to_native()


def plain_column(values: Any) -> Any:
    """Return a series of a library without an index as a list, whose gaps are None."""
    if isinstance(values, np.ndarray) or is_pandas_series(values) or not is_into_series(values):
        return values
    return nw.from_native(values, series_only=True).to_list()


def index_of(part: Any) -> Any:
    if isinstance(part, np.ndarray):
        return None
    return part.index if is_pandas_frame(part) or is_pandas_series(part) else None


def _names_rows(index: Any) -> bool:
    if index is None:
        return False
    counts = index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))
    return index.name is not None or not counts


def common_index(parts: Sequence[Any]) -> Any:
    """Return the first index that says who its rows are, or else any index, or None."""
    indexes = [index for part in parts if (index := index_of(part)) is not None]
    return next(filter(_names_rows, indexes), indexes[0] if indexes else None)


def paired(part: Any, index: Any, name: str, *, may_lack_rows: bool = False) -> Any:
    """Return `part` with its rows in the order of `index`, where both say who their rows are."""
    theirs = index_of(part)
    if theirs is None or index is None or theirs.equals(index):
        return part
    if not (_names_rows(theirs) and _names_rows(index)):
        if len(theirs) == len(index) and theirs.isin(index).all() and theirs.is_unique:
            raise ValueError(
                f"{name} has the same index as the other inputs, in another order, and one of them "
                "may only count rows. Put them in one order, or pass arrays to pair them by "
                "position."
            )
        if len(theirs) == len(index):
            warn(
                f"{name} has another index than the other inputs, and one of them only counts "
                "rows. They are paired by position.",
                stacklevel=2,
            )
        return part
    way_out = "Give them one index, or pass arrays to pair them by position."
    if not (theirs.is_unique and index.is_unique):
        raise ValueError(f"{name} has another index than the other inputs, with repeats. {way_out}")
    absent = theirs.get_indexer(index) < 0
    if absent.all() or (absent.any() and not may_lack_rows):
        raise ValueError(
            f"The index of {name} lacks {absent.sum()} rows of the other inputs, such as "
            f"{index[absent].tolist()[0]!r}. {way_out}"
        )
    return part.reindex(index)


def paired_parts(parts: Mapping[str, Any], kind: str) -> tuple[dict[str, Any], Any]:
    """Return inputs that must all hold the same rows, in one order, and their index."""
    index = common_index(list(parts.values()))
    for name, part in parts.items():
        theirs = index_of(part)
        if _names_rows(theirs) and len(theirs) > len(index):
            raise ValueError(
                f"{kind} {name!r} has {len(theirs)} rows, but an earlier one has {len(index)}. "
                "Give them one index: reindex fills the missing rows with NaN."
            )
    return {name: paired(p, index, f"{kind} {name!r}") for name, p in parts.items()}, index
