"""Sensitivity, specificity, PPV, NPV and F1 of each class against the rest, with intervals."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from demur._core.arrays import Counts, Floats, Ints, Labels
from demur._core.intervals import Z

MEASURES = ("sensitivity", "specificity", "ppv", "npv", "f1")


def class_measures(
    predicted: Ints, truth: Ints, classes: Labels, resamples: Iterable[Counts]
) -> list[dict[str, Any]]:
    """Return each class's measures, and their 95% `intervals`. One without rows is None.

    `resamples` gives the bootstrap's weights on the rows. Its interval has no width where no row
    is wrong, so each is widened to take in Wilson's.
    """
    n_classes = len(classes)
    hits, totals = _fractions(predicted, truth, n_classes, np.ones(len(truth)))
    drawn = np.array([_fractions(predicted, truth, n_classes, weights) for weights in resamples])
    with np.errstate(invalid="ignore", divide="ignore"):
        values = hits / totals
        shares = np.where(drawn[:, 1] > 0, drawn[:, 0] / drawn[:, 1], values)
        lowest, highest = _wilson(values, totals)
        low, high = np.quantile(shares, [0.025, 0.975], axis=0)
    figures = np.array([values, np.minimum(low, lowest), np.maximum(high, highest)]).clip(0, 1)
    figures[:, -1] = 2 * figures[:, -1] / (1 + figures[:, -1])  # F1, from the Jaccard index

    table = []
    for code, label in enumerate(classes.tolist()):
        row: dict[str, Any] = {"class": label, "rows": int(totals[0, code]), "intervals": {}}
        for name, (value, *ends) in zip(MEASURES, figures[..., code].T.tolist(), strict=True):
            row[name] = None if np.isnan(value) else value
            row["intervals"][name] = None if np.isnan(value) else tuple(ends)
        table.append(row)
    return table


def _fractions(predicted: Ints, truth: Ints, n_classes: int, weights: Counts) -> Floats:
    """Return (2, measures, classes): numerators, then denominators. The last is Jaccard's index."""
    positive = np.bincount(truth, weights, n_classes)
    called = np.bincount(predicted, weights, n_classes)
    true_positive = np.bincount(truth, weights * (predicted == truth), n_classes)
    either = positive + called - true_positive
    total = weights.sum()
    true_negative = total - either
    return np.array(
        [
            [true_positive, true_negative, true_positive, true_negative, true_positive],
            [positive, total - positive, called, total - called, either],
        ]
    )


def _wilson(share: Floats, count: Floats) -> tuple[Floats, Floats]:
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * np.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2) / (1 + Z**2 / count)
    return centre - half, centre + half
