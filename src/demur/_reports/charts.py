"""The numbers that the template draws. Coordinates run from 0 to 1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur import metrics
from demur._core.arrays import Floats, Ints, Mask, members
from demur._core.ranking import reliability_bins
from demur._gate.certificate import Certificate
from demur._gate.guarantees.review_budget import ReviewBudget
from demur._gate.scoring import Sample
from demur._reports.tally import Outcomes
from demur._stream.audit import Audit

_CURVE_POINTS = 300
_BUDGETS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_STRIP_BINS = 80
_MOST_CURVES = 6  # as many as have a colour
_MOST_MARKS = 24  # side by side on a phone
_RELIABILITY_BINS = 15


@dataclass(frozen=True)
class RiskCurve:
    top: float  # of the risk axis
    points: list[tuple[float, float]]
    bound: float | None
    operating: tuple[float, float] | None
    clipped: list[tuple[float, float]]


def _drawn(x: Floats, y: Floats, top: float) -> list[tuple[float, float]]:
    """Return the points as shares of the axis. Those above it are held at its top."""
    return list(zip(x.tolist(), np.minimum(y / top, 1).tolist(), strict=True))


def _clipped(x: Floats, y: Floats, top: float) -> list[tuple[float, float]]:
    """Return where to mark values above the axis: the highest of each stretch, with its value."""
    above = np.flatnonzero(y > top)
    stretches = members((x[above] * _MOST_MARKS).astype(int)) if len(above) else []
    highest = (above[own[y[above[own]].argmax()]] for own in stretches if len(own))
    return [(float(x[at]), float(y[at])) for at in highest]


def risk_curve(score: Floats, outcomes: Outcomes, bound: float | None, gated: bool) -> RiskCurve:
    correct = outcomes.correct
    coverage, risk, _ = metrics.risk_coverage_curve(score, correct)
    kept = np.unique(np.linspace(0, len(risk) - 1, _CURVE_POINTS).astype(int))
    accepted, point = outcomes.accepted, None
    if gated and accepted.any():
        point = float(accepted.mean()), float(1 - correct[accepted].mean())
    # The first few rows' error rate is noise, which must not set the scale.
    highest = max(risk[coverage >= 0.05].max(), bound or 0, point[1] if point else 0, 0.008)
    top = min(_round_up(1.1 * highest), 1)
    return RiskCurve(
        top=top,
        points=_drawn(coverage[kept], risk[kept], top),
        bound=bound and bound / top,
        operating=point and (point[0], point[1] / top),
        clipped=_clipped(coverage, risk, top),
    )


def roc_curves(probabilities: Floats, truth: Ints, classes: list[Any]) -> list[dict[str, Any]]:
    """Return the ROC curve of each of the largest classes. Of two, the second tells all."""
    from sklearn.metrics import auc, roc_curve  # the status page needs no scikit-learn

    sizes = np.bincount(truth, minlength=len(classes))
    shown = [1] if len(classes) == 2 else np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CURVES])
    curves = []
    for code in shown:
        false, true, _ = roc_curve(truth == code, probabilities[:, code])
        kept = np.unique(np.linspace(0, len(true) - 1, _CURVE_POINTS).astype(int))
        points = _drawn(false[kept], true[kept], 1)
        curves.append({"class": classes[code], "points": points, "auc": float(auc(false, true))})
    return curves


def audit_trail(
    outcomes: Outcomes, rows: Ints, n_rows: int, certificate: Certificate
) -> dict[str, Any] | None:
    """Return the error among accepted rows so far, and its interval, along the rows."""
    accepted = np.flatnonzero(outcomes.accepted)
    if certificate.bound is None or len(accepted) < 2:
        return None
    audit, points = Audit(certificate.bound, certificate.level), []
    for stretch in np.array_split(accepted, min(len(accepted), _STRIP_BINS)):
        audit.update(outcomes.correct[stretch])
        points.append(((rows[stretch[-1]] + 1) / n_rows, audit.error_, *audit.interval_))
    x, error, low, high = np.array(points).T
    top = min(_round_up(1.2 * max(2 * certificate.bound, high[-1], *error[len(x) // 10 :])), 1)
    return {
        "top": top,
        "bound": certificate.bound / top,
        "line": _drawn(x, error, top),
        "band": _drawn(x, low, top) + _drawn(x, high, top)[::-1],
        "clipped": _clipped(x, np.maximum(high, error), top),
    }


def budget_curve(score: Floats, correct: Mask, level: float) -> dict[str, Any]:
    """Return the bound that each share of referred rows would earn on these rows."""
    nowhere = np.zeros(len(score), dtype=bool)
    sample = Sample(
        score, nowhere.view(np.int8), (~correct).view(np.int8), score > -np.inf, nowhere
    )
    bounds = [ReviewBudget(0.5, budget=share).earned(sample, 1 - level) for share in _BUDGETS]
    # A bound that rests on a handful of rows must not flatten the others.
    top = min(_round_up(1.05 * min(max(bounds), 4 * max(bounds[:4]))), 1)
    x, y = np.array([_BUDGETS, bounds])
    return {
        "top": top,
        "points": _drawn(x, y, top),
        "bounds": bounds,
        "best": _BUDGETS[y.argmin()],
        "clipped": _clipped(x, y, top),
    }


def timeline(shares: dict[str, Floats], ends: Floats, bound: float | None = None) -> dict[str, Any]:
    """Return each line as level strokes between `ends`, with a gap where a share is NaN."""
    known = [share for own in shares.values() for share in own.tolist() if share == share]
    top = 1.0 if bound is None else min(_round_up(1.05 * max([2 * bound, *known])), 1)
    lines = {
        name: [
            (ends[at], ends[at + 1], share / top, at > 0 and own[at - 1] == own[at - 1])
            for at, share in enumerate(own.tolist())
            if share == share
        ]
        for name, own in shares.items()
    }
    return {"top": top, "lines": lines, "bound": bound and bound / top}


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value)


def reliability(confidence: Floats, correct: Mask) -> dict[str, Any]:
    rows, stated, observed = reliability_bins(confidence, correct, _RELIABILITY_BINS)
    dots = zip(stated, observed, rows, 3 + 9 * np.sqrt(rows / rows.max()), strict=True)
    return {"dots": list(dots), "ece": metrics.ece(confidence, correct, n_bins=_RELIABILITY_BINS)}
