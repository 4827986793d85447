"""Know the rows, groups and times that something was fitted on, when they come again."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy import sparse

from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix, dense, members
from demur._core.repeats import FEW_READINGS, Repeats, text_digests
from demur._core.spelling import as_text

_FALSE_REFUSAL_RATE = 1e-6
_MOST_CHANCE_TWINS = 0.6  # of fine-grained rows
_LONG_PAUSE = 20  # times a class's usual step
_ASKED_ROWS = 500
_COMPARED_COLUMNS = 200
_NEAR_QUANTILE = 0.1
_LOG_BLOCKS = 10


@dataclass(frozen=True)
class FittedGroups:
    """Digests of the groups that `fit` saw, which do not give their names away."""

    digests: Ints

    @classmethod
    def of(cls, groups: Labels) -> "FittedGroups":
        return cls(np.unique(text_digests(map(as_text, set(groups.tolist())))))

    def among(self, groups: Labels) -> Mask:
        return np.isin(text_digests(map(as_text, groups.tolist())), self.digests)


@dataclass(frozen=True)
class FittedTimes:
    """The spans of time in which each class was fitted on."""

    starts: Floats
    ends: Floats
    classes: Ints
    has_ties: bool

    @classmethod
    def of(cls, times: Floats, y: Ints) -> "FittedTimes":
        spans = []
        for rows in members(y):
            moments = np.unique(times[rows])
            steps = np.diff(moments)
            pauses = np.flatnonzero(steps > _LONG_PAUSE * np.median(steps if len(steps) else 0))
            spans += [(run[0], run[-1], y[rows[0]]) for run in np.split(moments, pauses + 1)]
        starts, ends, classes = map(np.array, zip(*spans, strict=True))
        return cls(starts, ends, classes, len(np.unique(times)) < len(times))

    def amid_own_class(self, times: Floats, y: Ints) -> Mask:
        amid = np.zeros(len(times), dtype=bool)
        for code in np.unique(self.classes):
            starts = self.starts[self.classes == code]
            ends = self.ends[self.classes == code]
            span = np.searchsorted(starts, times[y == code], side="right") - 1
            amid[y == code] = (span >= 0) & (times[y == code] <= ends[span])
        return amid

    def spanned(self, times: Floats) -> Mask:
        return np.asarray((times >= self.starts.min()) & (times <= self.ends.max()))

    def starts_again(self, times: Floats) -> bool:
        """Whether the times come from a clock that was restarted.

        Two parts of one log cannot both hold its first row.
        """
        has_ties = self.has_ties or len(np.unique(times)) < len(times)
        return bool(times.min() == self.starts.min() and not has_ties)


@dataclass(frozen=True)
class FittedRows:
    digests: Ints | Floats
    twin_rate: float  # the chance that a new row equals one of them
    total: int | None = None  # of all digests, which knows the very same table however coarse
    groups: FittedGroups | None = None
    times: FittedTimes | None = None
    order_is_time: bool = False  # they came without times, and were taken as a log

    @classmethod
    def of(cls, repeats: Repeats) -> "FittedRows":
        distinct, counts = np.unique(repeats.digests[~repeats.common], return_counts=True)
        # Good and Turing's estimate, with room for its error.
        rate = 1.5 * (counts[counts > 1].sum() + 1) / len(repeats.digests)
        rate = min(rate, 1 if repeats.coarse else _MOST_CHANCE_TWINS)
        total = int(repeats.digests.sum()) if len(distinct) >= FEW_READINGS else None
        return cls(distinct, float(rate), total)

    def holds(self, digests: Ints) -> Mask:
        return np.isin(digests.view(self.digests.dtype), self.digests)

    def found_among(self, digests: Ints) -> int:
        """Return how many of these rows were fitted on; 0 if chance explains the equal ones."""
        if self.total == int(digests.sum()):
            return len(digests)
        shared = int(self.holds(digests).sum())
        return shared if _is_beyond_chance(shared, len(digests), self.twin_rate) else 0

    def nearly_found_among(self, kept: Matrix, table: Matrix) -> int:
        """Like `found_among`, for rows that were cast or rounded, or that lie between a log's.

        `kept` has some of the fitted rows, in their order. A row of `table` is found where it is
        far nearer to one of them than they are to each other.
        """
        from sklearn.metrics import euclidean_distances

        kept, asked = _standardised(kept, table)
        blocks = np.arange(len(kept))
        if self.order_is_time:
            blocks = blocks * _LOG_BLOCKS // len(kept)
        step = 1 + len(kept) // _ASKED_ROWS
        distances = euclidean_distances(kept[::step], kept)
        usual = np.where(blocks[::step, None] == blocks, np.inf, distances).min(axis=1)
        apart = usual > 1e-5
        if apart.sum() < FEW_READINGS:
            return 0
        radius = np.quantile(usual[apart], _NEAR_QUANTILE) / 2
        n_near = int((euclidean_distances(asked, kept).min(axis=1) < radius).sum())
        # Rare kinds of row lie close together, so their twins come by chance in runs.
        chance = 2 * ((usual < radius).sum() + 3) / len(usual) + self.twin_rate
        chance = max(chance, 0.5) if self.order_is_time else chance
        return n_near if _is_beyond_chance(n_near, len(asked), chance) else 0


def _is_beyond_chance(n_matches: int, asked: int, chance: float) -> bool:
    return bool(scipy.stats.binom.sf(n_matches - 1, asked, min(chance, 1)) <= _FALSE_REFUSAL_RATE)


def _standardised(kept: Matrix, asked: Matrix) -> tuple[Floats, Floats]:
    """Return the fullest columns of both, on the scale of the first, with outliers held in."""
    filled = (
        np.bincount(kept.indices, minlength=kept.shape[1])
        if sparse.issparse(kept)
        else np.ones(kept.shape[1])
    )
    columns = np.argsort(-filled, kind="stable")[:_COMPARED_COLUMNS]
    first, second = (
        np.nan_to_num(dense(x[:, columns]).astype(float)).clip(-1e100, 1e100) for x in (kept, asked)
    )
    low, high = np.quantile(first, [0.01, 0.99], axis=0)
    span = np.where(high > low, high - low, np.inf)
    return ((first - low) / span).clip(-1, 2), ((second - low) / span).clip(-1, 2)
