"""Checked rows, with what is known of each beside its readings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

import numpy as np

from demur._core.arrays import Ints, Labels, Matrix
from demur._core.checks import check_column
from demur._core.frames import paired

Role = Literal["ids", "groups", "segment", "device", "time"]


class Cells(Protocol):
    """The readings of some rows, checked against a model's schema."""

    @property
    def index(self) -> Any: ...

    @property
    def matrices(self) -> Sequence[Matrix]: ...

    @property
    def texts(self) -> Labels | None:
        """The columns that are kept as written."""

    def __len__(self) -> int: ...

    def take(self, rows: Ints | slice) -> Self: ...


@dataclass(frozen=True)
class Batch:
    cells: Cells
    roles: dict[Role, Labels] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Cells, given: dict[Role, Any]) -> "Batch":
        """Pair each column that is not None with the rows, by index where both have one."""
        roles = {
            role: check_column(role, paired(column, cells.index, role), len(cells))
            for role, column in given.items()
            if column is not None
        }
        return cls(cells, roles)

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Ints | slice) -> "Batch":
        return Batch(self.cells.take(rows), {role: own[rows] for role, own in self.roles.items()})


def rows_to_keep(cells: Cells, most_cells: int, fewest: int, most: int | None = None) -> Ints:
    """Return all rows or, if they are large, a random part of them."""
    size = max(sum(matrix.size for matrix in cells.matrices), 1)
    size += 0 if cells.texts is None else sum(map(len, cells.texts.flat))
    fitting = max(most_cells * len(cells) // size, fewest)
    return np.sort(np.random.default_rng(0).permutation(len(cells))[:fitting][:most])
