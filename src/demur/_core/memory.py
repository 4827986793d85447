"""How far the rows of a log depend on their neighbours: their autocorrelation time."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import chdtri
from scipy.stats import rankdata

from demur._core.arrays import Floats, Ints, Mask, Matrix, dense, members

FEWEST_LOG_ROWS = 100  # in which a table's order can be told from chance
_FEWEST_STRETCHES = 8
_BY_CHANCE = 0.001  # that one length of stretch shows a memory which is not there
_MOST_ROWS, _MOST_COLUMNS = 5000, 100
_FAR_SHARE = 0.05  # of the rows: so far apart, two rows are taken as unrelated
_MOST_TURNS = 24  # devices whose rows alternate
_STANDARD_ERRORS = 4
_PLAIN_LIKENESS, _PLAIN_SHARE = 0.5, 0.25  # of a column's neighbours, and of the columns
_SORTED_STEPS = 0.9
_WEAK_CORRELATION = 0.1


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
    correlation = centred[1:] @ centred[:-1] / max(centred @ centred, 1e-300)
    return float(1 + (memory - 1) / correlation) if correlation > _WEAK_CORRELATION else memory


def spacing_for(memory: float) -> float:
    """Neighbouring stretches of a log still touch, so they are made longer than its memory."""
    return 2 * memory - 1


def design_effect(series: Floats, groups: Ints) -> Floats:
    """Like `memory_of`, for rows that come in groups."""
    centred = _centred(series)
    membership = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    between = (dense(membership @ centred) ** 2).sum(axis=0)
    return np.asarray(np.maximum(between / np.maximum((centred**2).sum(axis=0), 1e-300), 1))


def _centred(series: Floats) -> Floats:
    """A gap becomes 0."""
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
    ranks = rankdata(table[:, ~is_sorted(table)], axis=0, nan_policy="omit")
    return neighbour_likeness(within_classes(ranks, y[:_MOST_ROWS]))


def follow_their_neighbours(views: Sequence[Matrix], y: Ints) -> bool:
    """Whether many columns are plainly alike from one row to the next."""
    alike = likeness_of_columns(views, y) > _PLAIN_LIKENESS
    least = max(_PLAIN_SHARE * len(alike), min(2, len(alike)), 1)
    return bool(alike.sum() >= least)
