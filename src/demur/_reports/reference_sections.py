"""What a report measures of model reference: rival methods, and other cuts of a cascade."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from demur import metrics
from demur._core.arrays import Floats, Ints, Mask
from demur._data.outputs import OutputRows
from demur._data.rows import ModelRows
from demur._gate.judge import CertifiedGate
from demur._reference.contributions import share_accepted
from demur._reference.methods import METHODS
from demur._reference.output_scorer import OutputScorer
from demur._reference.scorer import ReferenceScorer

_CONSULTED_SHARES = (0, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_COMPARED_ROWS = 20_000
_FITTING_SHARE = 0.3
_RESAMPLES = 200


def other_cuts(scorer: ReferenceScorer[Any], gate: CertifiedGate | None) -> dict[str, Any]:
    """Certify the calibration rows anew at other cuts, as far as they have references."""
    if not gate or not isinstance(outputs := gate.cells, ModelRows) or scorer.heeded.sum() < 2:
        return {}
    scores = scorer.main_scores(outputs)
    lacking = np.asarray(~outputs.present()[:, scorer.heeded].all(axis=1))
    ordered = np.r_[np.sort(scores), np.inf]
    points = []
    for cut in sorted({*(ordered[int(s * len(scores))] for s in _CONSULTED_SHARES), scorer.cut}):
        consulted = scores < cut
        if not consulted.any() or lacking[consulted].mean() < 0.5:
            accepted = share_accepted(gate, replace(scorer, cut=float(cut)))
            points.append((float(consulted.mean()), accepted, cut == scorer.cut))
    return {"cascade": points}


def _quick_auroc(score: Floats, correct: Mask) -> float:
    """Return AUROC through its identity with AUGRC, many times faster than scikit-learn."""
    error = 1 - float(correct.mean())
    spread = error * (1 - error)
    return 1 - (metrics.augrc(score, correct) - error**2 / 2) / spread if spread else np.nan


def rival_methods(scorer: OutputScorer, read: OutputRows, truth: Ints) -> dict[str, Any]:
    """Compare every method on the same rows, none of which the fitted ones have seen."""
    complete = np.flatnonzero(read.present().all(axis=1))
    order = np.random.default_rng(0).permutation(complete)[:_COMPARED_ROWS]
    fitting, compared = map(np.sort, np.split(order, [int(_FITTING_SHARE * len(order))]))
    if len(fitting) < 5:
        return {}
    training, testing = (scorer.complete_block(read.take(rows))[0] for rows in (fitting, compared))
    methods = []
    for name, method in METHODS.items():
        predicted, _, score = method.score(testing, method.fit(training, truth[fitting]))
        correct = predicted == truth[compared]
        figures: dict[str, Any] = {
            "name": name,
            "meaning": method.meaning,
            "accuracy": correct.mean(),
        }
        with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
            for metric, resampled in ((metrics.aurc, metrics.aurc), (metrics.auroc, _quick_auroc)):
                interval = metrics.bootstrap_interval(
                    resampled, score, correct, n_resamples=_RESAMPLES
                )
                figures[metric.__name__] = (metric(score, correct), *interval)
        methods.append(figures)
    widest = max(method["aurc"][2] for method in methods) or 1
    rivals = {"fitted": len(fitting), "rows": len(compared), "methods": methods, "widest": widest}
    return {"rivals": rivals | {"used": None if scorer.method not in METHODS else scorer.method}}
