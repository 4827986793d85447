"""The one form of a row: its checked readings, and what is known of it beside them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from demur._core.arrays import Ints, Labels, Mask, Matrix, stacked_rows
from demur._core.checks import as_labels, check_column
from demur._core.frames import cells_of, column_names, column_or_named, is_frame, paired
from demur._core.spelling import MAX_ID, distinct, is_number, is_text, meaning, texts_of

ROLE_NAMES = ("id", "group", "segment", "segment_number", "device", "time")


@dataclass(frozen=True)
class Rows:
    """A `Layout` builds them once, at the door, from frames, arrays, files or JSON."""

    matrices: list[Matrix]  # one for each view, or for each model
    index: Any = None  # of the data frames that they came from
    _: KW_ONLY
    texts: Labels | None = None  # (rows, columns that are kept as written)
    id: Labels | None = None
    group: Labels | None = None
    segment: Labels | None = None
    segment_column: str | None = None  # its name, if it had one
    segment_number: Ints | None = None  # among a certificate's segments
    device: Labels | None = None
    time: Labels | None = None
    context: dict[str, Labels] = field(default_factory=dict)  # by column: what a reviewer must see
    # By column, the cells that the model's reading does not spell: an unknown category or class,
    # an image's path, a text that was cut short. Other cells are "".
    as_sent: dict[str, Labels] = field(default_factory=dict)
    folder: str | None = None  # where the paths in them start. Rows from the network have none

    def __len__(self) -> int:
        return int(self.matrices[0].shape[0])

    def take(self, rows: Ints | slice) -> Self:
        columns = {name: getattr(self, name) for name in ("texts", *ROLE_NAMES)}
        taken = {name: column[rows] for name, column in columns.items() if column is not None}
        for name in ("context", "as_sent"):
            taken[name] = {column: cells[rows] for column, cells in getattr(self, name).items()}
        return replace(self, matrices=[x[rows] for x in self.matrices], index=None, **taken)

    def followed_by(self, other: "Rows") -> Self:
        """Return these rows and then the others, which have the same columns."""
        matrices = list(map(stacked_rows, zip(self.matrices, other.matrices, strict=True)))
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("texts", *ROLE_NAMES)
            if getattr(self, name) is not None
        }
        return replace(self, matrices=matrices, index=None, context={}, as_sent={}, **columns)

    def plainly_spelt(self) -> Self:
        """Return the rows with one spelling for texts that a model reads as the same."""
        return self

    def to_compare(self) -> list[Matrix]:
        """Return matrices whose rows are equal where these rows are."""
        return self.matrices

    def readings_alone(self) -> Self:
        """Return the rows without ids, groups and the like, as a model keeps them."""
        no_roles: dict[str, Any] = dict.fromkeys(ROLE_NAMES)
        return replace(self, context={}, as_sent={}, folder=None, **no_roles)

    def with_roles(
        self,
        X: Any = None,
        *,
        ids: Any = None,
        groups: Any = None,
        segment: Any = None,
        device: Any = None,
        time: Any = None,
    ) -> Self:
        """Add the columns that are not None, paired with the rows by index where both have one.

        A segment, a device or a time may also be the name of a column of X.
        """
        roles: dict[str, Any] = {}
        if ids is not None:
            roles["id"] = self._full_column("ids", ids)
        if groups is not None:
            roles["group"] = self._full_column("groups", groups)
        if time is not None:
            roles["time"] = self._full_column("time", column_or_named(time, X, "time"))
        if segment is not None:
            roles["segment"] = self._column_with_gaps("segment", segment, X)
            name = segment if isinstance(segment, str) else getattr(segment, "name", None)
            roles["segment_column"] = name if isinstance(name, str) and name else None
        if device is not None:
            roles["device"] = self._column_with_gaps("device", device, X)
        return replace(self, **roles) if roles else self

    def with_context(self, X: Any, names: Sequence[str], context: Any = None) -> Self:
        """Add the columns of X that `names` has, and all those of a frame or a dict `context`."""
        columns = dict(context) if isinstance(context, Mapping) else {}
        if is_frame(context):
            context = paired(context, self.index, "context")
            columns = {
                name: cells_of(context, at) for at, name in enumerate(column_names(context) or [])
            }
        elif not isinstance(context, Mapping | None):
            raise ValueError("context takes a data frame, or a dict with a column for each name.")
        header = column_names(X) or []
        if lacking := [name for name in names if name not in columns and name not in header]:
            raise ValueError(
                f"The column {lacking[0]!r} is to be shown, and X lacks it. Give it in context=."
            )
        columns = {name: columns.get(name, name) for name in names} | columns
        texts = {
            str(name): texts_of(self._column_with_gaps(f"context {name!r}", cells, X))
            for name, cells in columns.items()
        }
        return replace(self, context=texts, folder=str(Path.cwd())) if texts else self

    def _full_column(self, option: str, given: Any) -> Labels:
        return check_column(option, paired(given, self.index, option), len(self))

    def _column_with_gaps(self, option: str, given: Any, X: Any) -> Labels:
        column = as_labels(paired(column_or_named(given, X, option), self.index, option))
        if column.shape not in ((len(self),), (len(self), 1)):
            raise ValueError(
                f"{option} needs one value for each of {len(self)} rows, not {column.shape}."
            )
        return column.ravel()


@dataclass(frozen=True)
class ModelRows(Rows, ABC):
    """What several models gave for the same rows."""

    @abstractmethod
    def has(self, model: int) -> Mask: ...

    def present(self) -> Mask:
        return np.column_stack([self.has(model) for model in range(len(self.matrices))])

    @abstractmethod
    def without(self, models: Mask) -> Self: ...


def rows_to_keep(rows: Rows, most_cells: int, fewest: int, most: int | None = None) -> Ints:
    """Return all rows or, if they are large, a random part of them."""
    size = max(sum(matrix.size for matrix in rows.matrices), 1)
    if rows.texts is not None:
        size += sum(map(len, rows.texts.flat))
    fitting = max(most_cells * len(rows) // size, fewest)
    return np.sort(np.random.default_rng(0).permutation(len(rows))[:fitting][:most])


@dataclass(frozen=True)
class Hidden:
    """The channels that are in quarantine. A channel is a column, or a whole view or model."""

    channels: Mask
    sides: Ints  # -1 or 1 where recent readings lay at the low or high end of the range, else 0

    @classmethod
    def of_key(cls, key: bytes) -> "Hidden":
        channels, sides = np.frombuffer(key, "i1").reshape(2, -1)
        return cls(channels > 0, sides.astype(int))

    @cached_property
    def key(self) -> bytes:
        return self.channels.tobytes() + self.sides.astype("i1").tobytes()


def device_names(column: Labels) -> Labels:
    """Return the names as text, and "" where a row has none."""
    values, places = distinct(texts_of(column))
    if not all(len(name) <= MAX_ID and is_text(name) for name in map(str, values)):
        raise ValueError(f"A device's name is a number, or text of up to {MAX_ID} characters.")
    names = [meaning(name) if is_number(name) else name for name in map(str, values)]
    return np.asarray(np.array(names, dtype=object)[places])
