"""What labelled rows can show: errors by class, a rehearsal of faults, and rival methods."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from demur import faults, metrics
from demur._core.arrays import Floats, Ints, Labels, Mask, Matrix
from demur._gate.assessment import Assessment
from demur._reference.methods import FITTED_METHODS, METHODS, fit_method, score_rows
from demur._reference.outputs import ModelOutputs
from demur._views.classifier import MultiViewClassifier

REHEARSED = ("missing", "noise", "dead", "swap")
_REHEARSAL_ROWS = 1000
_REHEARSAL_CELLS = 20_000_000
_COMPARED_ROWS = 20_000
_FITTING_SHARE = 0.3
_RESAMPLES = 200


def outcome(result: Assessment, truth: Labels, rows: Any = slice(None)) -> dict[str, Any]:
    correct = (result.label == truth)[rows]
    accepted = np.ones_like(correct) if result.accepted is None else result.accepted[rows]
    errors = int((accepted & ~correct).sum())
    return {
        "rows": len(correct),
        "accuracy": correct.mean() if len(correct) else None,
        "accepted": int(accepted.sum()),
        "errors": errors,
        "risk": errors / accepted.sum() if accepted.any() else None,
    }


def rehearsal(model: MultiViewClassifier, views: list[Matrix], truth: Labels) -> dict[str, Any]:
    most = min(_REHEARSAL_ROWS, _REHEARSAL_CELLS // max(view.shape[1] for view in views))
    rows = np.sort(np.random.default_rng(0).permutation(len(truth))[: max(most, 2)])
    views, truth = [view[rows] for view in views], truth[rows]
    donors_by = truth if len(np.unique(truth)) > 1 else None

    def broken(view: int, kind: str) -> dict[str, Any]:
        # The rows may hold infinite readings already.
        with np.errstate(invalid="ignore", over="ignore"):
            faulty = faults.inject(views, kind, views=[view], y=donors_by, random_state=0)[0]
        return outcome(model._assess(faulty), truth)

    by_view = {
        name: [broken(view, kind) for kind in REHEARSED]
        for view, name in enumerate(model.view_names_)
    }
    return {"as_given": outcome(model._assess(views), truth), "by_view": by_view}


def _quick_auroc(score: Floats, correct: Mask) -> float:
    """Return AUROC through its identity with AUGRC, many times faster than scikit-learn."""
    error = 1 - float(correct.mean())
    spread = error * (1 - error)
    return 1 - (metrics.augrc(score, correct) - error**2 / 2) / spread if spread else np.nan


def rival_methods(read: ModelOutputs, main: int, truth: Ints) -> dict[str, Any]:
    """Compare every method on the same rows, none of which the fitted ones have seen."""
    order = np.random.default_rng(0).permutation(len(truth))[:_COMPARED_ROWS]
    fitting, compared = map(np.sort, np.split(order, [int(_FITTING_SHARE * len(order))]))
    training, testing, methods = read.take(fitting), read.take(compared), []
    for method in METHODS:
        needs_fit = method in FITTED_METHODS
        fitted = fit_method(method, training, main, truth[fitting]) if needs_fit else np.empty(0)
        predicted, _, score = score_rows(method, testing, main, fitted)
        correct = predicted == truth[compared]
        found: dict[str, Any] = {"name": method, "accuracy": correct.mean()}
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            for metric, resampled in ((metrics.aurc, metrics.aurc), (metrics.auroc, _quick_auroc)):
                interval = metrics.bootstrap_interval(
                    resampled, score, correct, n_resamples=_RESAMPLES
                )
                found[metric.__name__] = (metric(score, correct), *interval)
        methods.append(found)
    widest = max(found["aurc"][2] for found in methods) or 1
    return {"fitted": len(fitting), "rows": len(compared), "methods": methods, "widest": widest}
