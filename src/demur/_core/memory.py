"""How far the rows of a log depend on their neighbours."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import chdtri
from scipy.stats import rankdata

from demur._core.arrays import Floats, Ints, Matrix, members

LOG_ADVICE = (
    "If they are a log, give time= (--time): split at random, a log is certified falsely. If they "
    "come in groups, give groups= (--group)."
)
_FEWEST_STRETCHES = 8
_BY_CHANCE = 0.001  # that one length of stretch shows a memory which is not there
_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 100, 5000, 100
_PLAIN_CORRELATION, _PLAIN_SHARE = 0.5, 0.25  # of a column with its last row, and of the columns


def memory_of(series: Floats) -> Floats:
    """Return for each column how many rows are worth one independent row.

    It is how much more the means of stretches vary than those of independent rows would. Unlike
    the correlation of neighbours, that also shows where the rows of many devices take turns.
    """
    n_rows, seen = len(series), series == series
    centred = np.where(seen, series - np.nansum(series, 0) / np.maximum(seen.sum(0), 1), 0)
    variance, memory = np.maximum((centred**2).mean(axis=0), 1e-300), np.ones(series.shape[1])
    n_stretches = _FEWEST_STRETCHES
    while (length := n_rows // n_stretches) > 1:
        sums = centred[-length * n_stretches :].reshape(n_stretches, length, -1).sum(axis=1)
        ratio = sums.var(axis=0, ddof=1) / (length * variance)
        is_real = ratio * (n_stretches - 1) > chdtri(n_stretches - 1, _BY_CHANCE)
        memory, n_stretches = np.maximum(memory, ratio * is_real), 2 * n_stretches
    return memory


def within_classes(series: Floats, y: Ints) -> Floats:
    """Return ranks less their class's mean, so that sorting by class leaves no trace."""
    ranks = np.asarray(rankdata(series, axis=0, nan_policy="omit"))
    for rows in members(y):
        own = ranks[rows]
        ranks[rows] -= np.nansum(own, axis=0) / np.maximum((own == own).sum(axis=0), 1)
    return np.asarray(np.nan_to_num(ranks))


def follow_their_neighbours(views: Sequence[Matrix], y: Ints) -> bool:
    """Whether many columns are plainly alike from one row to the next."""
    tables = [x[:_MOST_ROWS, :: 1 + x.shape[1] // _MOST_COLUMNS] for x in views]
    if len(y) < _FEWEST_ROWS or not (tables := [x for x in tables if not sparse.issparse(x)]):
        return False
    table = np.hstack(tables)
    ranks = within_classes(table[:, :: 1 + table.shape[1] // _MOST_COLUMNS], y[:_MOST_ROWS])
    ranks = ranks[:, ranks.any(axis=0)]
    alike = (ranks[1:] * ranks[:-1]).sum(axis=0) > _PLAIN_CORRELATION * (ranks**2).sum(axis=0)
    # A table that is sorted by one of its columns is no log.
    alike &= (np.diff(ranks, axis=0) < 0).any(axis=0)
    return bool(alike.any() and alike.sum() >= max(_PLAIN_SHARE * len(alike), min(2, len(alike))))
