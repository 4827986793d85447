"""Compare a batch with the calibration rows, one monitored quantity at a time.

A batch is reduced to counts, so that the parts of a large one can be added up.
"""

from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints

FALSE_WARNING_RATE = 0.01
# Smaller gaps are real in any two large samples, and seldom matter.
LEAST_GAP = 0.1
_LEVELS = np.linspace(0, 1, 21)[1:-1]


@dataclass(frozen=True)
class DriftMonitor:
    names: list[str]
    edges: Floats  # (quantities, edges)
    reference: Ints

    @classmethod
    def fit(cls, names: list[str], values: Floats) -> "DriftMonitor":
        """`values` is (rows, quantities), with NaN where a quantity does not apply."""
        columns = [column[~np.isnan(column)] for column in values.T]
        edges = np.stack(
            [np.quantile(c if len(c) else [0.0], _LEVELS, method="lower") for c in columns]
        )
        # Edges on both sides of a value see a move either way from a block of ties.
        slack = 1e-9 * (1 + np.abs(edges))
        edges = np.hstack([edges - slack, edges + slack])
        return cls(names, edges, _counts(edges, values))

    def count(self, values: Floats) -> Ints:
        return _counts(self.edges, values)

    def drifted(self, counts: Ints) -> list[str]:
        """Name what moved, furthest first: Kolmogorov-Smirnov tests that share one level."""
        n, m = np.maximum(counts[:, -1:], 1), np.maximum(self.reference[:, -1:], 1)
        gaps = np.abs(counts / n - self.reference / m).max(axis=1)
        chance = np.sqrt(np.log(2 * len(gaps) / FALSE_WARNING_RATE) / 2 * (1 / n + 1 / m)).ravel()
        moved = np.flatnonzero(gaps > np.maximum(chance, LEAST_GAP))
        return list(dict.fromkeys(self.names[i] for i in moved[np.argsort(-gaps[moved])]))


def _counts(edges: Floats, values: Floats) -> Ints:
    """Count the values at or below each edge, and then all that are not NaN."""
    return np.stack(
        [
            np.searchsorted(np.sort(column), np.r_[own, np.inf], side="right")
            for column, own in zip(values.T, edges, strict=True)
        ]
    )
