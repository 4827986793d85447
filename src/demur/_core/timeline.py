"""Splits of a log: blocks of time, with a margin between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, members

_MARGIN = 0.02  # of the rows
_CROWDED = 0.6  # of a class's rows within a fifth of the log: it was recorded in a run of its own
_KEY_SAMPLES = 6


@dataclass(frozen=True)
class Timeline:
    positions: Floats  # the share of the rows that come before each. Ties and groups share one
    margin: float

    @classmethod
    def of(cls, time: Floats, y: Ints, units: Ints) -> "Timeline":
        """Where classes were recorded one after another, each class has a timeline of its own."""
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        time = (np.bincount(units, time) / np.bincount(units))[units]
        positions, crowded = _positions(time), 0
        for rows in members(y):
            tenths = np.bincount((10 * positions[rows]).astype(int), minlength=10)
            crowded += len(rows) * (np.convolve(tenths, [1, 1]).max() > _CROWDED * len(rows))
        for rows in members(y[first][units]) if crowded > len(y) / 3 else []:
            positions[rows] = _positions(time[rows])
        if np.ptp(time) == 0 or np.ptp(positions) == 0:
            raise ValueError(
                "All rows, or all of each class, have the same time: it orders nothing."
            )
        return cls(positions, _MARGIN if len(first) > len(y) / 2 else 0)  # groups need none

    def blocks(self, ends: Sequence[float] | Floats) -> Ints:
        """Return each row's block, given the positions at which all but the last end."""
        return np.asarray(np.searchsorted(ends, self.positions))

    def equal_blocks(self, n_blocks: int) -> Ints:
        blocks = self.blocks(np.arange(1, n_blocks) / n_blocks)
        return np.unique(blocks if np.ptp(blocks) else self.positions, return_inverse=True)[1]

    def inner(self, blocks: Ints) -> Mask:
        """Return the rows that are not next to another block."""
        apart = [self.clear_of(blocks == b) | (blocks == b) for b in np.unique(blocks)]
        return np.asarray(np.all(apart, axis=0))

    def clear_of(self, block: Mask, signals: Sequence[Floats] = ()) -> Mask:
        """Return the rows that are neither in a block nor in its margin, and share no sample."""
        first, last = self.positions[block].min(), self.positions[block].max()
        clear = (self.positions < first - self.margin) | (self.positions > last + self.margin)
        for windows in signals:
            clear &= ~_overlapping(windows, block)
        return np.asarray(clear)


def _positions(time: Floats) -> Floats:
    ordered = np.sort(time)
    ends = np.searchsorted(ordered, time) + np.searchsorted(ordered, time, "right")
    return np.asarray(ends / (2 * len(time)))


def _overlapping(windows: Floats, held: Mask) -> Mask:
    """Return the (rows, channels, samples) windows that share samples with a held-out one."""
    summed = np.einsum("rcs,c->rs", windows, np.sqrt(2.0 + np.arange(windows.shape[1])))
    runs = np.lib.stride_tricks.sliding_window_view(summed, min(_KEY_SAMPLES, summed.shape[1]), 1)
    keys = sum(runs[..., at] * np.log(2 + at) for at in range(runs.shape[2]))
    # A flat stretch is the same in windows that have nothing to do with each other.
    keys = np.where((np.diff(runs, axis=2) != 0).all(axis=2), keys, np.nan)
    starts_in_one = np.isin(keys[:, 0], keys[held])
    return np.asarray(starts_in_one | np.isin(keys, keys[held, 0]).any(axis=1))
