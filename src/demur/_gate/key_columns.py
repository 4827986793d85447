"""The columns whose gaps need a threshold of their own, although their view still counts as there.

Scattered gaps would make a pattern of every row. So only the sets of columns whose loss shows in
the errors are *key*, and a row *lacks* such a set once half of it is empty.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from demur._core.arrays import Floats, Ints, Mask

_BLOCKS = 5  # a part that loses more than one column in so many is missing
_MOST_STAND_INS = 8
_RARELY = 0.01
_NEARLY = 0.5
# of the failures that a promise allows
_HARMLESS_RISE = 0.1
_FAR_BELOW = 0.5


@dataclass(frozen=True)
class KeyColumns:
    sets: list[Ints]
    stand_ins: Ints  # that a model falls back on, so their gaps matter once a set is lacking

    @classmethod
    def none(cls) -> "KeyColumns":
        return cls([], np.arange(0))

    @property
    def positions(self) -> Ints:
        return np.concatenate([*self.sets, self.stand_ins])

    def lacked(self, empty: Mask) -> Mask:
        """Return which of `positions` each row lacks."""
        lacked = [np.zeros((len(empty), 0), dtype=bool)]
        for columns in self.sets:
            gaps = empty[:, columns]
            lacked.append(gaps & (gaps.mean(axis=1, keepdims=True) >= 0.5))
        lacks_a_set = np.hstack(lacked).any(axis=1, keepdims=True)
        return np.hstack([*lacked, empty[:, self.stand_ins] & lacks_a_set])


class Columns(Protocol):
    """The columns of a model's parts, numbered one part after another."""

    @property
    def part_of(self) -> Ints: ...

    @property
    def names(self) -> list[str]: ...

    def empty_in(self, reading: Any, rows: Ints) -> Mask:
        """Return which cells of these rows came empty."""

    def emptied(self, cells: Any, columns: Ints) -> Any: ...

    def separation(self, cells: Any, truth: Ints) -> Floats:
        """Return the share of each column's variance that lies between classes."""


def find_key_columns(
    part_of: Ints,
    separation: Floats,
    gap_limits: Floats,
    empty_shares: Floats,
    is_harmful: Callable[[Ints], bool],
) -> KeyColumns:
    # A block has as many columns as a row can lack while it keeps every part. Those that tell most
    # about the class lie together, since they may cover for each other.
    order = np.argsort(-separation, kind="stable")
    block_of = np.full(len(order), -1)
    for part in np.unique(part_of):
        columns = order[part_of[order] == part]
        if 1 / len(columns) <= gap_limits[part]:
            block_of[columns] = np.arange(len(columns)) // max(len(columns) // _BLOCKS, 1)
    blocks = (order[block_of[order] == block] for block in range(block_of.max() + 1))
    sets = [key_set for block in blocks for key_set in _key_sets(block, is_harmful)]
    if not sets:
        return KeyColumns.none()
    key = np.concatenate(sets)
    # A column that is often empty makes many patterns, so it must tell nearly as much as they do.
    may_stand_in = (empty_shares < _RARELY) | (separation > _NEARLY * separation[key].max())
    may_stand_in &= block_of >= 0
    may_stand_in[key] = False
    return KeyColumns(sets, order[may_stand_in[order]][:_MOST_STAND_INS])


def _key_sets(block: Ints, is_harmful: Callable[[Ints], bool]) -> list[Ints]:
    """Return the smallest sets of a block's columns, by halving, whose loss does harm."""
    if not len(block) or not is_harmful(block):
        return []
    if len(block) == 1:
        return [block]
    first, second = np.array_split(block, 2)
    return _key_sets(first, is_harmful) + _key_sets(second, is_harmful) or [block]


def does_harm(before: Floats, after: Floats) -> bool:
    """Whether some promise fares clearly worse, and comes near its bound.

    Each has, by promise, the rows that go against it and how many it allows.
    """
    failures, allowed = after
    rise = failures - allowed - (before[0] - before[1])
    by_chance = 1 + np.sqrt(failures)
    is_worse = rise > np.maximum(by_chance, _HARMLESS_RISE * allowed)
    return bool((is_worse & (failures > _FAR_BELOW * allowed)).any())
