"""Certify on a log, whose rows are not independent. What comes of it is no theorem."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from demur._core.arrays import Floats, Ints, Mask
from demur._core.splits import shuffled_by_content
from demur._core.time_series import (
    is_sorted,
    memory_of,
    neighbour_likeness,
    spacing_for,
    spell_length,
    within_classes,
)

ORDER_AS_TIME = (
    "These rows are much like their neighbours, so they are taken as a log, in the order given. "
    "If they have times, give time= (--time). If they come in groups, give groups= (--group)."
)
_LEAST_LIKENESS = 0.1
# The scores of a table that is sorted by topic are a little alike too. So where there are enough
# errors to speak for themselves, scores must show more.
_ENOUGH_ERRORS = 30
_PLAIN_LIKENESS = 0.3
_GLANCED_ROWS = 20_000
_LOW_SCORES = 0.1  # a bad spell shows in the share of these, before it shows in errors
_FOLLOWED_CLASSES = 20
_FALSE_MEMORY = 0.002  # for each length of stretch, shared by all that is followed


def in_time_order(times: Floats, digests: Ints, truth: Ints) -> Ints:
    if not np.ptp(times):
        raise ValueError("All rows have the same time, so it orders nothing.")
    shuffled = shuffled_by_content(digests, truth)
    return np.asarray(shuffled[np.argsort(times[shuffled], kind="stable")])


def come_in_bursts(
    score: Floats, wrong: Mask, sorted_by: Sequence[Ints] = (), scores_count: bool = True
) -> bool:
    """Whether the errors or the scores of neighbouring rows are alike, within these classes.

    `scores_count` is False where the rows are sorted by something that the scores follow.
    """
    series = np.column_stack([wrong[:_GLANCED_ROWS], scipy.stats.rankdata(score[:_GLANCED_ROWS])])
    is_trend = is_sorted(series)
    if is_trend[1] and np.ptp(series[:, 1]):  # sorted by score, so the order says nothing more
        return False
    for y in sorted_by:
        series = within_classes(series, y[:_GLANCED_ROWS])
    of_errors, of_scores = neighbour_likeness(series) * ~is_trend
    least = _PLAIN_LIKENESS if wrong.sum() >= _ENOUGH_ERRORS else _LEAST_LIKENESS
    return bool(of_errors > _LEAST_LIKENESS or (scores_count and of_scores > least))


def stretches(
    score: Floats, wrong: Mask, classes: Sequence[Mask] = (), sorted_by: Sequence[Ints] = ()
) -> Ints:
    """Return the edges of stretches of a log, each of which is worth one independent row.

    Errors are too rare to show their own memory. So it is the longest of theirs, the scores' and
    that of each class's runs, by which a bound on misses counts episodes.
    """
    ranks = scipy.stats.rankdata(score) / len(score)
    weighted_errors = np.where(wrong, ranks, 0)  # those with high scores are the ones accepted
    series = np.column_stack([wrong, weighted_errors, ranks, ranks <= _LOW_SCORES, *classes])
    for y in sorted_by:
        series = within_classes(series, y)
    memories = memory_of(series, _FALSE_MEMORY / series.shape[1])
    memory = memories.max()
    if wrong.sum() < _ENOUGH_ERRORS * memories[0]:  # they may fill whole spells of the scores
        memory = max(memory, spell_length(series[:, 2], memories[2]))
    n_stretches = math.ceil(len(score) / spacing_for(memory))
    return np.linspace(0, len(score), n_stretches + 1).astype(int)


def rows_of_commonest_classes(truth: Ints) -> list[Mask]:
    commonest = np.argsort(-np.bincount(truth), kind="stable")[:_FOLLOWED_CLASSES]
    return [truth == code for code in commonest]


def one_per_stretch(edges: Ints, seed: int) -> Ints:
    return np.asarray(np.random.default_rng(seed).integers(edges[:-1], edges[1:]))
