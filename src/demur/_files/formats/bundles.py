"""Files of several arrays (.mat, .npz): tell views, model outputs and labels apart."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Labels, Matrix, dense, stored_values
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.spelling import folded
from demur._data.recording import RECORDING, Recording
from demur._data.source import Source
from demur._files.formats.matlab import read_mat
from demur._files.formats.numpy_files import npz_names, read_npz, read_sparse
from demur._files.limits import MAX_SPARSE_SIDE, check_cells
from demur._files.table import ArrayTable, Table

LABEL_NAMES = ["label", "labels", "y", "gt", "gnd", "truth", "truelabel", "target", "targets"]
_CELL_NAMES = ["X", "data", "fea", "views"]
_SPLIT = re.compile(r"(?:^|_)(train|val|test)(?:$|_)", re.IGNORECASE)


def view_tables(path: Path, part: str | None, splits: Sequence[str], source: Source) -> list[Table]:
    """`part` is a variable or a split that the user named; else the first of `splits` is read."""
    variables = _of_one_split(_variables(path, source, part), path, [part] if part else splits)
    if any(getattr(value, "ndim", 0) == 3 for value in variables.values()):
        source = source.beside_signals(variables)
    columns = _role_columns(variables, path, source)
    cells = [name for name, value in variables.items() if value.dtype == object]
    if part in variables:
        chosen = [part]
    else:
        chosen = [name for name in _CELL_NAMES if name in cells][:1] or cells
    if len(chosen) > 1:
        raise ValueError(
            f"{path} has the cell arrays {listed(chosen)}. Name one: {path}:{chosen[0]}"
        )
    if chosen and chosen[0] in cells:
        views = {f"view{i + 1}": view for i, view in enumerate(variables[chosen[0]].ravel())}
    else:
        ignored = {folded(name) for name in source.ignore}
        views = {
            name: value
            for name, value in variables.items()
            if (name in chosen or not chosen) and folded(name) not in ignored
            if value.dtype.kind in "biuf" and np.prod(value.shape) > 1
        }
    if not views:
        raise ValueError(f"{path} holds no array of numbers to use as a view.")
    n_rows = columns[0].values.shape[0] if columns else None
    oriented = _rows_first(views, n_rows, path)
    tables = [ArrayTable(f"{path}:{name}", name, x) for name, x in oriented.items()]
    for table in tables if RECORDING in variables else ():
        table.recording = Recording.from_json(str(variables[RECORDING]), str(path))
    return [*tables, *columns]


def output_tables(path: Path, part: str | None, logits: bool, source: Source) -> list[Table]:
    variables = _variables(path, source, part)
    usual = ["logits"] if logits else ["probs", "probabilities", "proba", "outputs"]
    chosen = [part] if part else [name for name in usual if name in variables][:1]
    if part and part not in variables:
        raise ValueError(f"{path} has no array {part!r}, only {listed(variables)}.")
    columns = _role_columns(variables, path, source)
    if not chosen:
        chosen = [name for name, value in variables.items() if value.dtype.kind == "f"]
        if len({variables[name].shape for name in chosen}) != 1:
            raise ValueError(f"{path} has {listed(variables)}. Name the outputs, as in {path}:NAME")
    tables = [
        table
        for name in chosen
        for table in stacked_tables(
            variables[name], path, name if chosen[1:] else path.stem, variables.get("models")
        )
    ]
    return [*tables, *columns]


def label_tables(
    path: Path, part: str | None, splits: Sequence[str], source: Source
) -> list[Table]:
    variables = _variables(path, source, part)
    if part in variables or len(variables) == 1:
        return [column_table(variables[part or next(iter(variables))], str(path), "label")]
    variables = _of_one_split(variables, path, [part] if part else splits)
    return list(_role_columns(variables, path, source))


def npy_tables(array: Matrix, path: Path, is_signal: bool) -> list[Table]:
    """Unless a signal is expected, a short first axis counts views, and not rows."""
    if array.ndim == 3 and array.size and (is_signal or len(array) > array.shape[1]):
        return [ArrayTable(str(path), path.stem, array)]
    return stacked_tables(array, path, path.stem)


def stacked_tables(
    array: Matrix, path: Path, stem: str, names: Labels | None = None
) -> list[Table]:
    """Return one table for a 1-D or 2-D array, or one for each layer of a 3-D array."""
    if array.ndim not in (1, 2, 3) or not array.size:
        raise ValueError(f"{path} holds an array of shape {array.shape}, which is no table.")
    if array.ndim < 3:
        return [ArrayTable(str(path), stem, dense(array).reshape(array.shape[0], -1))]
    if len(array) > array.shape[1]:
        raise ValueError(f"{path} has the shape {array.shape}; the rows must be its second axis.")
    stems = [f"{stem}{i + 1}" for i in range(len(array))]
    if names is not None and names.shape == (len(array),):
        stems = [str(name) for name in names]
    return [ArrayTable(f"{path}:{stem}", stem, x) for stem, x in zip(stems, array, strict=True)]


def column_table(value: Any, place: str, name: str) -> ArrayTable:
    check_cells(place, math.prod(value.shape))
    values = dense(value)
    if values.dtype == object:
        parts = [np.ravel(part) for part in values.ravel()]
        if all(part.size == 1 for part in parts):
            values = np.concatenate(parts)
        elif all(np.array_equal(part, parts[0]) for part in parts):
            values = parts[0]  # the same labels, once for each view
        else:
            raise ValueError(f"{place} holds several lists of labels, and they differ.")
    if values.ndim == 2 and min(values.shape) > 1:
        values = values if len(values) >= values.shape[1] else values.T
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
            raise ValueError(f"{place} has the shape {values.shape}, but needs one label per row.")
        values = values.argmax(axis=1)
    return ArrayTable(place, name, values.reshape(-1, 1), name)


def _variables(path: Path, source: Source, part: str | None) -> dict[str, Any]:
    if path.suffix.lower() == ".npz":
        variables = read_npz(path, npz_names(path))
        return (
            {path.stem: read_sparse(path)}
            if {"format", "shape", "data"} <= set(variables)
            else variables
        )
    return read_mat(path, [*_CELL_NAMES, *LABEL_NAMES, "Y", *source.roles, *filter(None, [part])])


def _of_one_split(variables: dict[str, Any], path: Path, wanted: Sequence[str]) -> dict[str, Any]:
    split_of = {name: match[1].lower() for name in variables if (match := _SPLIT.search(name))}
    # One split beside arrays that belong to none is a word in a name, as in blood_test.
    outside = any(np.prod(x.shape) > 1 for name, x in variables.items() if name not in split_of)
    is_split = len(set(split_of.values())) > 1 or (bool(split_of) and not outside)
    if wanted[0] in variables or (not is_split and len(wanted) > 1):
        return variables
    split = next((name for name in wanted if name in split_of.values()), None)
    if split is None:
        raise ValueError(f"{path} has no part {wanted[0]!r}. It has {listed(variables)}.")
    warn(f"{path}: reading its {split} rows. For others, write {path}:SPLIT")
    in_split = (name for name in split_of if split_of[name] == split)
    return {_SPLIT.sub("_", name).strip("_"): variables[name] for name in in_split}


def _role_columns(variables: dict[str, Any], path: Path, source: Source) -> list[ArrayTable]:
    """Take the labels, ids and groups out of `variables`."""
    spelled = {folded(name): name for name in variables}
    roles = {name: spelled.get(folded(name)) for name in source.roles}
    if not roles.get(source.label or ""):
        usual = [spelled[name] for name in LABEL_NAMES if name in spelled]
        # An accelerometer's view "y" is no list of labels.
        usual = [name for name in usual if _may_be_labels(variables[name])]
        roles[source.label or "label"] = usual[0] if usual else None
        for other in usual[1:]:
            del variables[other]
    return [
        column_table(variables.pop(name), f"{path}:{name}", role)
        for role, name in roles.items()
        if name is not None
    ]


def _may_be_labels(value: Any) -> bool:
    return value.dtype.kind != "f" or not np.nan_to_num(stored_values(value) % 1).any()


def _rows_first(views: dict[str, Any], n_rows: int | None, path: Path) -> dict[str, Matrix]:
    for name, view in views.items():
        if getattr(view, "ndim", 0) not in (1, 2, 3) or view.dtype.kind not in "biuf":
            raise ValueError(f"{path}: {name} is not a matrix of real numbers.")
        if sparse.issparse(view) and max(view.shape) > MAX_SPARSE_SIDE:
            raise ValueError(f"{path}: {name} is longer than the limit, {MAX_SPARSE_SIDE:,}.")
    views = {name: x.reshape(-1, 1) if x.ndim == 1 else x for name, x in views.items()}
    if signals := {name: x for name, x in views.items() if x.ndim == 3}:
        n_rows = n_rows or len(next(iter(signals.values())))
        for name, x in signals.items():
            if len(x) != n_rows:
                raise ValueError(
                    f"{path}: {name} has the shape {x.shape}, but there are {n_rows} rows. A "
                    "signal must be (rows, channels, samples)."
                )
        others = {name: x for name, x in views.items() if name not in signals}
        return views | (_rows_first(others, n_rows, path) if others else {})
    first = next(iter(views.values())).shape
    fitting = [
        n for n in ([n_rows] if n_rows else first) if all(n in x.shape for x in views.values())
    ]
    if not fitting:
        shapes = ", ".join(f"{name} is {x.shape[0]} x {x.shape[1]}" for name, x in views.items())
        labels = f", and there are {n_rows} labels" if n_rows else ""
        raise ValueError(
            f"{path}: the arrays have no number of rows in common: {shapes}{labels}. "
            "Pass over one with --ignore NAME."
        )
    n_rows = fitting[0]
    clear = [x.shape[0] != n_rows for x in views.values() if x.shape[0] != x.shape[1]]
    usually_turned = bool(clear) and all(clear)
    oriented = {}
    for name, x in views.items():
        square = x.shape[0] == x.shape[1]
        turned = usually_turned if square else x.shape[0] != n_rows
        if square or (len(set(fitting)) > 1 and path.suffix.lower() == ".mat"):
            warn(
                f"{path}: {name} is {x.shape[0]} x {x.shape[1]}, so its orientation is ambiguous. "
                f"Taking its {'columns' if turned else 'rows'} as the samples."
            )
        x = x.T if turned else x
        oriented[name] = sparse.csr_array(x) if sparse.issparse(x) else x
    return oriented
