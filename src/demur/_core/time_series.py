"""Logs: how far rows depend on their neighbours, and splits into blocks of time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import sparse
from scipy.special import chdtri

from demur._core.arrays import Floats, Ints, Mask, Matrix, dense, members

FEWEST_LOG_ROWS = 100  # in which a table's order can be told from chance
_FEWEST_STRETCHES = 8
_BY_CHANCE = 0.001  # that one length of stretch shows a memory which is not there
_MOST_ROWS = 5000
_MOST_COLUMNS = 100
_FAR_SHARE = 0.05  # of the rows: so far apart, two rows are taken as unrelated
_MOST_TURNS = 24  # devices whose rows alternate
_STANDARD_ERRORS = 4
# of a column's neighbours, and of the columns
_PLAIN_LIKENESS = 0.5
_PLAIN_SHARE = 0.25
_SORTED_STEPS = 0.9
_WEAK_CORRELATION = 0.1
_MARGIN = 0.02  # of the rows
_CROWDED = 0.6  # of a class's rows within a fifth of the log: it was recorded in a run of its own
_KEY_SAMPLES = 6


def memory_of(series: Floats, by_chance: float = _BY_CHANCE) -> Floats:
    """Return for each column how many rows are worth one independent row.

    It is how much more the means of stretches vary than those of independent rows would. Unlike
    the correlation of neighbours, that also shows where the rows of many devices take turns.
    """
    n_rows, n_columns = series.shape
    centred = _centred(series)
    variance = np.maximum((centred**2).mean(axis=0), 1e-300)
    memory = np.ones(n_columns)
    n_stretches = _FEWEST_STRETCHES
    while (length := n_rows // n_stretches) > 1:
        sums = centred[-length * n_stretches :].reshape(n_stretches, length, -1).sum(axis=1)
        ratio = sums.var(axis=0, ddof=1) / (length * variance)
        is_real = ratio * (n_stretches - 1) > chdtri(n_stretches - 1, by_chance)
        memory = np.maximum(memory, ratio * is_real)
        n_stretches *= 2
    return memory


def spell_length(values: Floats, memory: float) -> float:
    """Return how long the spells last that give values their memory, noise apart."""
    centred = _centred(values[:, None]).ravel()
    correlation = centred[1:] @ centred[:-1] / max(float(centred @ centred), 1e-300)
    return float(1 + (memory - 1) / correlation) if correlation > _WEAK_CORRELATION else memory


def spacing_for(memory: float) -> float:
    """Return the length of a stretch that is worth one independent row.

    Neighbouring stretches of a log still touch, so they are made longer than its memory.
    """
    return 2 * memory - 1


def design_effect(series: Floats, groups: Ints) -> Floats:
    """Like `memory_of`, for rows that come in groups."""
    centred = _centred(series)
    membership = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    between = (dense(membership @ centred) ** 2).sum(axis=0)
    return np.asarray(np.maximum(between / np.maximum((centred**2).sum(axis=0), 1e-300), 1))


def _centred(series: Floats) -> Floats:
    """Return each column less its mean, with 0 for a gap."""
    seen = ~np.isnan(series)
    mean = np.nansum(series, axis=0) / np.maximum(seen.sum(axis=0), 1)
    return np.where(seen, series - mean, 0)


def within_classes(series: Floats, y: Ints) -> Floats:
    """Take each class's mean off, so that sorting by class leaves no trace."""
    centred = np.empty(series.shape)
    for rows in members(y):
        centred[rows] = _centred(series[rows])
    return centred


def is_sorted(series: Floats) -> Mask:
    """Return the columns that nearly always rise, or fall, as if the table were sorted by them."""
    rises = (series[1:] > series[:-1]).sum(axis=0)
    falls = (series[1:] < series[:-1]).sum(axis=0)
    return np.asarray(np.maximum(rises, falls) >= _SORTED_STEPS * (rises + falls))


def neighbour_likeness(series: Floats) -> Floats:
    """Return how much less neighbours differ than distant rows, from 0 to 1, for each column.

    It is 0 where chance explains it. A trend, or a few long blocks, hardly count: a table that is
    sorted by size or by site is no log.
    """
    far = max(int(_FAR_SHARE * len(series)), 8)
    likeness = np.zeros(series.shape[1])
    if len(series) < 4 * far:
        return likeness
    x = _centred(series)
    middle = x[far:-far]
    distant = (x[: -2 * far] + x[2 * far :]) / 2
    far_apart = np.maximum(((x[far:] - x[:-far]) ** 2).mean(axis=0), 1e-300)
    for lag in range(1, min(far // 8, _MOST_TURNS) + 1):
        gains = middle * (x[far + lag : len(x) - far + lag] - distant)
        is_real = gains.sum(axis=0) > _STANDARD_ERRORS * np.sqrt((gains**2).sum(axis=0))
        nearby = ((x[lag:] - x[:-lag]) ** 2).mean(axis=0)
        likeness = np.maximum(likeness, is_real * (1 - nearby / far_apart))
    return likeness


def likeness_of_columns(views: Sequence[Matrix], y: Ints) -> Floats:
    """Return `neighbour_likeness` within classes, for some columns by which nothing is sorted."""
    tables = [
        x[:_MOST_ROWS, :: 1 + x.shape[1] // _MOST_COLUMNS] for x in views if not sparse.issparse(x)
    ]
    if len(y) < FEWEST_LOG_ROWS or not tables:
        return np.zeros(0)
    table = np.hstack(tables)
    table = table[:, :: 1 + table.shape[1] // _MOST_COLUMNS]
    ranks = scipy.stats.rankdata(table[:, ~is_sorted(table)], axis=0, nan_policy="omit")
    return neighbour_likeness(within_classes(ranks, y[:_MOST_ROWS]))


def are_only_sorted(views: Sequence[Matrix], y: Ints) -> bool:
    """Whether the rows are sorted by a measurement, and no other column follows its neighbours."""
    if any(map(sparse.issparse, views)):
        return False
    heads = (x[:_MOST_ROWS] for x in views)
    if not any(
        len(np.unique(column)) > len(x) / 2 for x in heads for column in x[:, is_sorted(x)].T
    ):
        return False
    likeness = likeness_of_columns(views, y)
    return len(likeness) > 0 and not likeness.any()


def follow_their_neighbours(views: Sequence[Matrix], y: Ints) -> bool:
    """Whether many columns are plainly alike from one row to the next."""
    alike = likeness_of_columns(views, y) > _PLAIN_LIKENESS
    least = max(_PLAIN_SHARE * len(alike), min(2, len(alike)), 1)
    return bool(alike.sum() >= least)


@dataclass(frozen=True)
class Timeline:
    positions: Floats  # the share of the rows that come before each. Ties and groups share one
    margin: float

    @classmethod
    def of(cls, time: Floats, y: Ints, units: Ints) -> "Timeline":
        """Return the rows' positions in time. The rows of one unit share theirs.

        Where classes were recorded one after another, each class has a timeline of its own.
        """
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        time = (np.bincount(units, time) / np.bincount(units))[units]
        positions = _positions(time)
        crowded = 0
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
        first = self.positions[block].min()
        last = self.positions[block].max()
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
