"""What labelled rows can show: errors by class, a rehearsal of faults, and rival methods."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from demur import faults, metrics
from demur._core.arrays import Floats, Ints, Labels, Mask, dense, stacked_rows
from demur._gate.assessment import Assessment
from demur._gate.core import Core
from demur._reference.methods import AUTO, METHODS
from demur._reference.outputs import ModelOutputs
from demur._reference.scorer import ReferenceScorer
from demur._views.layout import ViewRows

REHEARSED = ("missing", "noise", "dead", "swap")
# Each view is broken in its own copy of the rows. Fewer rows for more views keep the time linear.
_REHEARSAL_ROWS, _REHEARSAL_COPIES, _FEWEST_REHEARSED = 1000, 3000, 50
_QUICK_CELLS, _MOST_CELLS = 800_000, 20_000_000  # of all copies: for time, and for memory
_COMPARED_ROWS = 20_000
_FITTING_SHARE = 0.3
_RESAMPLES = 200


@dataclass(frozen=True)
class Outcomes:
    correct: Mask
    accepted: Mask  # all, before certify

    @classmethod
    def of(cls, result: Assessment, truth: Labels, rows: Any = slice(None)) -> "Outcomes":
        correct = result.label[rows] == truth
        return cls(
            correct, np.ones_like(correct) if result.accepted is None else result.accepted[rows]
        )

    def summary(self, rows: Any = slice(None)) -> dict[str, Any]:
        correct, accepted = self.correct[rows], self.accepted[rows]
        errors = int((accepted & ~correct).sum())
        return {
            "rows": len(correct),
            "accuracy": float(correct.mean()) if len(correct) else None,
            "accepted": int(accepted.sum()),
            "errors": errors,
            "risk": errors / int(accepted.sum()) if accepted.any() else None,
        }


def rehearsal(core: Core, given: ViewRows, truth: Labels) -> dict[str, Any]:
    n_views, width = len(given.matrices), sum(view.shape[1] for view in given.matrices)
    copied_rows = min(_REHEARSAL_COPIES, _QUICK_CELLS // width)
    most = int(np.clip(copied_rows // n_views, _FEWEST_REHEARSED, _REHEARSAL_ROWS))
    most = max(min(most, _MOST_CELLS // (width * n_views)), 2)
    rows = np.sort(np.random.default_rng(0).permutation(len(truth))[:most])
    given, truth = given.take(rows), truth[rows]
    donors_by = truth if len(np.unique(truth)) > 1 else None
    as_given = core.assessed(given, watch=False).result
    by_view: dict[str, list[Any]] = {name: [] for name in as_given.view_names or []}
    for kind in REHEARSED:
        with np.errstate(invalid="ignore", over="ignore"):  # the rows may hold infinity already
            broken = faults.inject(
                given.matrices, kind, views=n_views, y=donors_by, random_state=0
            )[0]
        copies = [
            stacked_rows([bad if turn == view else dense(sound) for turn in range(n_views)])
            for view, (sound, bad) in enumerate(zip(given.matrices, broken, strict=True))
        ]
        result = core.assessed(ViewRows(copies), watch=False).result
        outcomes = Outcomes.of(result, np.tile(truth, n_views))
        for view, found in enumerate(by_view.values()):
            found.append(outcomes.summary(slice(view * len(rows), (view + 1) * len(rows))))
    return {"as_given": Outcomes.of(as_given, truth).summary(), "by_view": by_view}


def _quick_auroc(score: Floats, correct: Mask) -> float:
    """Return AUROC through its identity with AUGRC, many times faster than scikit-learn."""
    error = 1 - float(correct.mean())
    spread = error * (1 - error)
    return 1 - (metrics.augrc(score, correct) - error**2 / 2) / spread if spread else np.nan


def rival_methods(scorer: ReferenceScorer, read: ModelOutputs, truth: Ints) -> dict[str, Any]:
    """Compare every method on the same rows, none of which the fitted ones have seen."""
    complete = np.flatnonzero(read.present().all(axis=1))
    order = np.random.default_rng(0).permutation(complete)[:_COMPARED_ROWS]
    fitting, compared = map(np.sort, np.split(order, [int(_FITTING_SHARE * len(order))]))
    if len(fitting) < 5:
        return {}
    training, testing = (scorer.complete_panel(read.take(rows))[0] for rows in (fitting, compared))
    methods = []
    for name, method in METHODS.items():
        predicted, _, score = method.score(testing, method.fit(training, truth[fitting]))
        correct = predicted == truth[compared]
        found: dict[str, Any] = {
            "name": name,
            "meaning": method.meaning,
            "accuracy": correct.mean(),
        }
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            for metric, resampled in ((metrics.aurc, metrics.aurc), (metrics.auroc, _quick_auroc)):
                interval = metrics.bootstrap_interval(
                    resampled, score, correct, n_resamples=_RESAMPLES
                )
                found[metric.__name__] = (metric(score, correct), *interval)
        methods.append(found)
    widest = max(found["aurc"][2] for found in methods) or 1
    rivals = {"fitted": len(fitting), "rows": len(compared), "methods": methods, "widest": widest}
    return {"rivals": rivals | {"used": None if scorer.method == AUTO else scorer.method}}
