"""A study's figures, from out-of-fold results."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from demur import metrics
from demur._core.arrays import Counts, Floats, Ints, Labels, Mask
from demur._gate.assessment import Assessment
from demur._gate.certificate import rows_needed
from demur._reports.class_measures import class_measures

_BOUNDS = (0.01, 0.02, 0.05, 0.1, 0.2)
_RESAMPLES = 300


@dataclass(frozen=True)
class Measures:
    accuracy: float
    balanced_accuracy: float
    auc: float  # the mean over classes, each against the rest
    intervals: dict[str, tuple[float, float]]  # from resampling whole groups
    classes: list[Any]
    confusion: list[list[int]]  # true class by row
    by_view: list[dict[str, Any]]
    columns: dict[str, float]  # the rise in log loss when each is shuffled
    by_group: list[dict[str, Any]]
    by_bound: list[dict[str, Any]]
    majority: float = 0.0  # the accuracy of always naming the largest class
    left_out: dict[str, str] = field(default_factory=dict)  # what each such column holds
    words: list[dict[str, Any]] = field(default_factory=list)
    by_class: list[dict[str, Any]] = field(default_factory=list)
    logistic: dict[str, Any] = field(
        default_factory=dict
    )  # its headline figures, on the same folds
    giveaways: list[dict[str, Any]] = field(default_factory=list)  # columns that tell the label


def measure(
    result: Assessment,
    probabilities: Floats,
    logistic: Floats,
    truth: Ints,
    classes: Labels,
    units: Ints,
    groups: Labels | None,
    alone: Ints,
    without: Ints,
    of_columns: dict[str, Any],
) -> Measures:
    """Return the measures of out-of-fold results, whose labels are codes.

    `alone` and `without` are (rows, views): the labels from each view alone, and without it.
    `logistic` is a logistic regression's probabilities.
    """
    correct = result.label == truth
    units = np.unique(units, return_inverse=True)[1]
    confusion = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(confusion, (truth, result.label), 1)
    by_view = [
        {
            "view": name,
            "alone": float((alone[:, view] == truth).mean()),
            "lost_without": float(correct.mean() - (without[:, view] == truth).mean()),
        }
        for view, name in enumerate(result.view_names or [])
    ]
    return Measures(
        **_headline(result.label, probabilities, truth, units),
        logistic=_headline(logistic.argmax(axis=1), logistic, truth, units),
        by_class=class_measures(result.label, truth, classes, _resamples(units)),
        giveaways=of_columns["giveaways"],
        classes=classes.tolist(),
        confusion=confusion.tolist(),
        by_view=by_view,
        columns=dict(
            sorted(((n, m) for n, m in of_columns["columns"].items() if m > 0), key=lambda p: -p[1])
        ),
        majority=float(np.bincount(truth).max() / len(truth)),
        left_out=of_columns["left_out"],
        words=of_columns["words"],
        by_group=[] if groups is None else _by_group(groups, correct),
        by_bound=[_at_bound(result.score, correct, bound) for bound in _BOUNDS],
    )


def _resamples(units: Ints) -> Iterator[Counts]:
    """Yield the rows' weights in each bootstrap sample of whole units, always the same."""
    rng = np.random.default_rng(0)
    n_units = units.max() + 1
    for _ in range(_RESAMPLES):
        yield rng.multinomial(n_units, np.full(n_units, 1 / n_units))[units]


def _headline(predicted: Ints, probabilities: Floats, truth: Ints, units: Ints) -> dict[str, Any]:
    """Return the `accuracy`, `balanced_accuracy` and `auc`, with their `intervals`."""
    correct = predicted == truth
    ranks = [np.unique(column, return_inverse=True)[1] for column in probabilities.T]

    def figures(weights: Counts) -> list[float]:
        sizes = np.bincount(truth, weights)
        seen = np.flatnonzero((sizes > 0) & (sizes < sizes.sum()))
        if not len(seen):
            return [np.average(correct, weights=weights), np.nan, np.nan]
        recall = np.bincount(truth, weights * correct)[seen] / sizes[seen]
        auc = sum(_auc(ranks[k], truth == k, weights) for k in seen) / len(seen)
        return [np.average(correct, weights=weights), recall.mean(), auc]

    ends = np.nanquantile(list(map(figures, _resamples(units))), [0.025, 0.975], axis=0)
    names = ("accuracy", "balanced_accuracy", "auc")
    values = dict(zip(names, map(float, figures(np.ones(len(truth)))), strict=True))
    return values | {"intervals": dict(zip(names, map(tuple, ends.T.tolist()), strict=True))}


def _auc(ranks: Ints, positive: Mask, weights: Counts) -> float:
    positives, negatives = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    beaten = np.cumsum(negatives) - negatives / 2
    return float(positives @ beaten / (positives.sum() * negatives.sum()))


def _by_group(groups: Labels, correct: Mask) -> list[dict[str, Any]]:
    names, codes, sizes = np.unique(groups.astype(str), return_inverse=True, return_counts=True)
    errors = np.bincount(codes, ~correct)
    return [
        {"group": str(names[g]), "rows": int(sizes[g]), "error": float(errors[g] / sizes[g])}
        for g in np.lexsort((-sizes, -errors / sizes))
    ]


def _at_bound(score: Floats, correct: Floats, bound: float) -> dict[str, Any]:
    """Return the share that could be accepted at a bound, and the labels to certify it.

    A certificate needs room below its bound, so labels are counted for half the error.
    """
    share, with_room = (
        metrics.coverage_at_risk(score, correct, risk=r) for r in (bound, bound / 2)
    )
    labels = None
    if with_room * len(score) >= 10:
        coverage, risk, _ = metrics.risk_coverage_curve(score, correct)
        error = float(risk[coverage == with_room][0])
        labels = round(rows_needed(bound, expected_error=error) / with_room)
    return {"bound": bound, "share": share, "certifiable_share": with_room, "labels": labels}
