"""A matrix of named features beside columns that describe its rows: AnnData, or a turned table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from demur._core.arrays import Labels, Matrix
from demur._core.checks import listed
from demur._core.extras import require
from demur._core.notes import warn
from demur._core.spelling import as_text
from demur._files.limits import MAX_SPARSE_SIDE, check_cells
from demur._files.table import ArrayTable, Block, Table

_TEXT_COST = 8  # a string takes about as much memory as so many numbers


class AnnotatedTable(Table):
    """The first annotation names the rows. Annotations are never features."""

    def __init__(
        self,
        place: str,
        stem: str,
        values: Matrix,
        names: Sequence[str],
        notes: Mapping[str, Labels],
    ) -> None:
        super().__init__(place, stem, [*notes, *_distinct(names, list(notes))])
        self._values = ArrayTable(place, stem, values)
        self._notes = list(notes.values())
        self.nameless = set(range(len(notes)))
        self.index = 0
        self.is_one_view = True

    def read(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Block]:
        if stray := [self.columns[column] for column in texts if column >= len(self._notes)]:
            raise ValueError(f"{self.place}: {stray[0]!r} is a feature, and cannot describe rows.")
        for block in self._values.read([column - len(self._notes) for column in numbers], []):
            words = np.empty((len(block), len(texts)), dtype=object)
            for slot, column in enumerate(texts):
                words[:, slot] = [as_text(cell) for cell in self._notes[column][block.rows - 1]]
            yield Block(block.numbers, words, block.rows)


def _distinct(names: Sequence[str], taken: list[str]) -> list[str]:
    """Number a name's later uses, as gene symbols repeat."""
    counts = dict.fromkeys((name.casefold() for name in taken), 1)
    distinct = []
    for name in (name or "unnamed" for name in names):
        count = counts[name.casefold()] = counts.get(name.casefold(), 0) + 1
        distinct.append(name if count == 1 else f"{name}#{count}")
    return distinct


def open_h5ad(path: Path, layer: str | None) -> AnnotatedTable:
    require("anndata", "anndata")
    import h5py
    from anndata.io import read_elem

    try:
        with h5py.File(path, "r") as file:
            parts = [_matrix_in(file, path, layer), file["obs"], file["var"]]
            check_cells(path, sum(map(_cells, parts)))
            if max(parts[0].attrs.get("shape", [0])) > MAX_SPARSE_SIDE:
                raise ValueError(f"{path}: X is longer than the limit, {MAX_SPARSE_SIDE:,}.")
            values, rows, features = map(read_elem, parts)
        notes = {rows.index.name or "obs_names": rows.index.to_numpy(object)}
        notes |= {str(name): column.to_numpy(object) for name, column in rows.items()}
    except (AttributeError, KeyError, OSError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is no AnnData file: {error}") from error
    values = sparse.csr_array(values) if sparse.issparse(values) else values
    return AnnotatedTable(str(path), path.stem, values, list(map(str, features.index)), notes)


def _matrix_in(file: Any, path: Path, layer: str | None) -> Any:
    has_x = "X" in file and file["X"].attrs.get("encoding-type") != "null"
    layers = list(file.get("layers", []))
    if layer in (None, "X") and has_x:
        return file["X"]
    if layer is None and len(layers) == 1:
        warn(f"{path} has no X, so its layer {layers[0]!r} is read.")
        return file["layers"][layers[0]]
    if layer in layers:
        return file["layers"][layer]
    has = (
        f"the layers {listed(layers)}. Name one, as in {path}:{layers[0]}"
        if layers
        else "no layer."
    )
    raise ValueError(f"{path} has no {layer or 'X'}. It has {has}")


def _cells(node: Any) -> int:
    if hasattr(node, "shape"):
        return math.prod(node.shape or ()) * (1 if node.dtype.kind in "biuf" else _TEXT_COST)
    return sum(map(_cells, node.values()))
