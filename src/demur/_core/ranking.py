"""Counts behind the risk-coverage curve and the reliability diagram."""

import numpy as np

from demur._core.arrays import Floats, Ints, Mask


def block_ends(score: Floats, correct: Mask) -> tuple[Floats, Ints, Ints]:
    """Return the distinct scores, highest first, with the rows and errors at or above each."""
    thresholds, counts = np.unique(score, return_counts=True)
    wrong = np.sort(score[~correct])
    errors = len(wrong) - np.searchsorted(wrong, thresholds)
    return thresholds[::-1], np.cumsum(counts[::-1]), errors[::-1]


def reliability_bins(confidence: Floats, correct: Mask, n_bins: int) -> tuple[Ints, Floats, Floats]:
    """Return the rows, mean confidence and accuracy of each bin that has rows."""
    order = np.argsort(confidence)  # sums then round alike, whatever the order of rows
    bins = np.searchsorted(np.arange(1, n_bins) / n_bins, confidence[order], side="left")
    rows = np.bincount(bins)
    used = rows > 0
    stated, observed = (np.bincount(bins, values[order])[used] for values in (confidence, correct))
    return rows[used], stated / rows[used], observed / rows[used]


def mean_ranks(values: Floats) -> Floats:
    """Return ranks from 1, with ties at their mean. SciPy's would take half a second to import."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[places])
