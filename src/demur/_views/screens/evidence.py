"""All that is needed to decide rows, also with some of their views hidden."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, with_rows


@dataclass(frozen=True)
class Evidence:
    """Arrays start with the axes (rows, views), except `joint`, which is (rows, classes)."""

    present: Mask
    absurd: Mask
    support: Floats
    farthest: Floats | None = None  # this and the next two serve screen="auto" only
    severity: Floats | None = None
    discord: Floats | None = None
    seen: Floats | None = None  # the share of cells that were neither empty nor repaired
    joint: Floats | None = None
    linear: Floats | None = None

    @property
    def usable(self) -> Mask:
        return np.asarray(self.present & ~self.absurd)

    def take(self, rows: Ints | slice) -> "Evidence":
        return self._each(
            lambda array: array[rows] if isinstance(rows, slice) else array.T.take(rows, -1).T, self
        )

    def keeping(self, views: Mask) -> "Evidence":
        return replace(self, present=self.present & views, absurd=self.absurd & views)

    def with_rows(self, rows: Ints, other: "Evidence") -> "Evidence":
        return self._each(lambda ours, theirs: with_rows(ours, rows, theirs), self, other)

    @classmethod
    def joined(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return parts[0] if len(parts) == 1 else cls._each(lambda *a: np.concatenate(a), *parts)

    @classmethod
    def _each(cls, combine: Any, *readings: "Evidence") -> "Evidence":
        fields = zip(*(vars(reading).values() for reading in readings), strict=True)
        arrays: list[Any] = [None if field[0] is None else combine(*field) for field in fields]
        return cls(*arrays)
