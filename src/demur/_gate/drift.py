"""Compare a batch with the calibration rows: its class shares, and each quantity within classes.

A batch is reduced to counts, so that the parts of a large one can be added up.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from scipy.special import chdtrc, rel_entr

from demur._core.arrays import Counts, Floats, Ints
from demur._core.time_series import design_effect, memory_of
from demur._gate.scorer import Decision, Reading, Scorer

FALSE_WARNING_RATE = 0.01
FEWEST_ROWS = 20
DRIFT_ROWS = 1000  # the latest rows of a stream, which are compared
_ALWAYS_MATTERS = 0.1
_LEVELS = np.r_[0, 0.005, 0.02, np.linspace(0, 1, 11)[1:-1], 0.98, 0.995, 1]
_FAR = 1.0  # times the range of the calibration rows, beyond it
_RARE = 10  # rows of a class, expected on either side


@dataclass(frozen=True)
class DriftCounts:
    below: Ints  # (quantities, edges): values at or below each edge
    rows: Ints  # (classes, quantities): values that are not NaN

    def __add__(self, other: "DriftCounts") -> "DriftCounts":
        return DriftCounts(self.below + other.below, self.rows + other.rows)


@dataclass(frozen=True)
class DriftCheck:
    names: list[str]
    edges: Floats  # (quantities, edges)
    below: Ints  # (classes, quantities, edges), of the calibration rows by predicted class
    rows: Ints  # (classes, quantities)
    least_gap: float
    # How many rows of a log or a group count as one: for each quantity, and last for class shares.
    memory: Floats | None = None

    @classmethod
    def fit(
        cls,
        scorer: Scorer,
        reading: Reading,
        decision: Decision,
        bound: float,
        memory: Floats | None = None,
    ) -> "DriftCheck":
        values = watched_values(reading, decision)
        columns = [column[~np.isnan(column)] for column in values.T]
        edges = np.stack(
            [np.quantile(c if len(c) else [0.0], _LEVELS, method="lower") for c in columns]
        )
        # Edges on both sides of a value see a move either way from a block of ties.
        slack = 1e-6 * (1 + np.abs(edges))
        edges = np.hstack([edges - slack, edges + slack])
        if memory is not None:
            span = _FAR * np.ptp(edges, axis=1)
            edges = np.c_[edges, edges.min(axis=1) - span, edges.max(axis=1) + span]
        by_class = [values[decision.predicted == k] for k in range(len(scorer.classes))]
        below = np.stack([_at_or_below(edges, part) for part in by_class])
        rows = np.stack([(~np.isnan(part)).sum(axis=0) for part in by_class])
        # Rows that moved could all be wrong, so a gap matters once it nears the bound.
        least_gap = min(_ALWAYS_MATTERS, bound / 2)
        return cls([*scorer.watched_names, "confidence"], edges, below, rows, least_gap, memory)

    def count(self, values: Floats, predicted: Ints) -> DriftCounts:
        if len(self.rows) == 1:  # format 1 knows no classes, and watches the label as a number
            values = np.c_[values, np.where(np.isnan(values[:, -1]), np.nan, predicted)]
            predicted = np.zeros_like(predicted)
        rows = [
            np.bincount(predicted[seen], minlength=len(self.rows)) for seen in ~np.isnan(values.T)
        ]
        return DriftCounts(_at_or_below(self.edges, values), np.column_stack(rows))

    def drifted(self, counts: DriftCounts) -> list[str]:
        """Name what moved, furthest first."""
        n_new = counts.rows.sum(axis=0)
        if n_new.max() < FEWEST_ROWS:
            return []
        memory = np.ones(len(n_new) + 1) if self.memory is None else self.memory
        shift, shares_moved = self._class_shift(counts.rows[:, -1], self.rows[:, -1], memory[-1])
        # What is expected is the calibration rows in this batch's mix of classes. A class that
        # they lack is compared with all of them.
        known = np.where(self.rows > 0, self.rows, 1)
        overall = self.below.sum(axis=0) / np.maximum(self.rows.sum(axis=0), 1)[:, None]
        usual = np.where(self.rows[..., None] > 0, self.below / known[..., None], overall)
        mix = counts.rows / np.maximum(n_new, 1)
        expected = np.einsum("kq,kqe->qe", mix, usual).clip(0, 1)
        n_old = 1 / np.maximum((mix**2 / known).sum(axis=0), 1e-12)
        observed = counts.below / np.maximum(n_new, 1)[:, None]
        surprise = _surprise(observed, n_new[:, None], expected, n_old[:, None])
        beyond_chance = surprise / memory[:-1, None] > np.log(
            4 * len(self.names) / FALSE_WARNING_RATE
        )
        if self.memory is not None:  # however slow a log is, it never went this far
            beyond_chance[:, -2:] = np.abs(observed - expected)[:, -2:] > _ALWAYS_MATTERS
        gaps = np.where(beyond_chance, np.abs(observed - expected), 0).max(axis=1)
        # A stretch of few classes is also a stretch of one wearer or one run, which no mix of
        # calibration rows resembles. The more lopsided it is, the larger a gap must be.
        least = max(self.least_gap, shift if shares_moved else 0)
        moved = np.flatnonzero((gaps > least) & (n_new >= FEWEST_ROWS))
        names = [self.names[i] for i in moved[np.argsort(-gaps[moved], kind="stable")]]
        if shares_moved:
            names.append("class shares")
        return list(dict.fromkeys(names))

    def _class_shift(self, new: Counts, old: Counts, memory: float) -> tuple[float, bool]:
        """Return the share of rows that changed class, and whether that is a drift."""
        n_new = new.sum()
        n_old = old.sum()
        if n_new < FEWEST_ROWS or not n_old:
            return 0.0, False
        shift = float(np.abs(new / n_new - old / n_old).sum() / 2)
        new = new / memory
        old = old / memory
        n_new = n_new / memory
        n_old = n_old / memory
        surprise = _surprise(new / n_new, n_new, old / n_old, n_old)
        one_moved = surprise.max() > np.log(len(new) / (0.5 * FALSE_WARNING_RATE))
        # Pearson's test sees many small moves. Rare classes are pooled, to keep it accurate.
        rare = (new + old) * min(n_new, n_old) / (n_new + n_old) < _RARE
        table = np.array([np.r_[side[~rare], side[rare].sum()] for side in (new, old)])
        table = (
            table[:, :-1] if table[:, -1].sum() * min(n_new, n_old) < _RARE * table.sum() else table
        )
        many_moved = False
        if table.shape[1] > 1 and table.sum(axis=1).all():
            expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
            chance = chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum())
            many_moved = chance < 0.4 * FALSE_WARNING_RATE
        return shift, bool((one_moved or many_moved) and shift > self.least_gap)


def watched_values(reading: Reading, decision: Decision) -> Floats:
    # Missing parts lower the confidence, but the gate allows for that: it is no drift.
    score = np.where(
        decision.present.all(axis=1) & np.isfinite(decision.score), decision.score, np.nan
    )
    return np.column_stack([reading.watched, score])


def dependence_of(reading: Reading, decision: Decision, groups: Ints | None) -> Floats:
    """Return how many rows are worth one, for each quantity and last for the class shares."""
    measure = memory_of if groups is None else partial(design_effect, groups=groups)
    ranks = scipy.stats.rankdata(watched_values(reading, decision), axis=0, nan_policy="omit")
    shown = decision.predicted[:, None] == np.unique(decision.predicted)
    return np.append(measure(ranks), measure(shown.astype(float)).max())


def _surprise(first: Floats, n_first: Counts, second: Floats, n_second: Counts) -> Floats:
    """Return the log likelihood ratio of two shares being different to their being the same."""
    pooled = ((n_first * first + n_second * second) / (n_first + n_second)).clip(1e-15, 1 - 1e-15)
    return np.asarray(
        sum(
            n * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
            for share, n in ((first, n_first), (second, n_second))
        )
    )


def _at_or_below(edges: Floats, values: Floats) -> Ints:
    pairs = zip(np.ascontiguousarray(values.T), edges, strict=True)
    return np.stack([np.searchsorted(np.sort(x[x == x]), cuts, side="right") for x, cuts in pairs])
