"""How a model tells its sound channels from faulty ones. A channel is a column, or a whole part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from demur._core.arrays import Floats, Ints, Mask
from demur._data.rows import Hidden

# The quarantine is reviewed once per stride, counted from the start of the stream. So it depends
# on earlier rows only, and not on how they were cut into batches.
STRIDE = 40
WINDOW = 2 * STRIDE


@dataclass(frozen=True)
class Recent:
    values: Floats  # of the last rows, oldest first
    run: Ints  # for how many rows each value has not changed
    quarantined: Mask
    looks: dict[int, str]  # of the quarantined channels


class Inspector(Protocol):
    @property
    def channels(self) -> Sequence[tuple[str, str | int | None]]: ...

    @property
    def n_values(self) -> int:
        """A multiple of the number of channels."""

    def columns_in(self, channel: int) -> list[Any]: ...

    def values(self, cells: Any) -> tuple[Floats, Mask]:
        """Return (rows, n_values) readings, and which rows count."""

    def calm(self, values: Floats, strides: Ints) -> Mask:
        """Return which of these (strides, STRIDE) rows are plainly sound, at a glance.

        With nothing in quarantine, `faulty` finds nothing after two of those in a row.
        """

    def faulty(self, recent: Recent) -> Hidden: ...

    def describe(self, recent: Recent, faulty: Mask) -> tuple[list[str], Mask]:
        """Return for each faulty channel its look, and which of the recent rows show the fault."""

    def without(self, cells: Any, hidden: Hidden) -> Any: ...
