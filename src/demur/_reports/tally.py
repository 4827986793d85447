"""Counts of a batch's decisions, which add up, and what they say about each view."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import betabinom

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._gate.assessment import Assessment
from demur._views.scorer import ViewScorer

FALSE_VERDICT_RATE = 0.01
_STRIP_BINS = 80


@dataclass(frozen=True)
class Tally:
    rows: int
    accepted: int | None
    missing: Ints  # by view
    flagged: Ints  # not counting the missing
    referred: Counter[str]  # by reason
    repaired: Counter[str]  # by column

    @classmethod
    def of(cls, result: Assessment) -> "Tally":
        reasons = np.empty((0, 0), object) if result.view_reason is None else result.view_reason
        missing = (reasons == "missing").sum(axis=0)
        flagged = (reasons != "").sum(axis=0) - missing
        accepted = None
        referred = Counter[str]()
        repaired = Counter[str]()
        if result.accepted is not None and result.why_referred is not None:
            accepted = int(result.accepted.sum())
            referred.update(result.why_referred[~result.accepted].tolist())
        if result.repaired:
            for view, cells in result.repaired.touched.items():
                names = result.repaired.names[view]
                counts = cells.sum(axis=0)
                repaired.update(
                    {names[at]: int(counts[at]) for at in np.flatnonzero(counts).tolist()}
                )
        return cls(len(result), accepted, missing, flagged, referred, repaired)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            None if self.accepted is None else self.accepted + (other.accepted or 0),
            self.missing + other.missing,
            self.flagged + other.flagged,
            self.referred + other.referred,
            self.repaired + other.repaired,
        )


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
        correct = self.correct[rows]
        accepted = self.accepted[rows]
        errors = int((accepted & ~correct).sum())
        return {
            "rows": len(correct),
            "accuracy": float(correct.mean()) if len(correct) else None,
            "accepted": int(accepted.sum()),
            "errors": errors,
            "risk": errors / int(accepted.sum()) if accepted.any() else None,
        }


@dataclass(frozen=True)
class ViewHealth:
    view: str
    missing_share: float
    flagged_share: float | None  # of the rows that have the view
    verdict: str  # healthy, suspect, broken, missing or not screened


def view_health(scorer: ViewScorer, tally: Tally) -> list[ViewHealth]:
    health = []
    for view, name in enumerate(scorer.encoded_layout.names):
        present = tally.rows - int(tally.missing[view])
        flagged = int(tally.flagged[view])
        calibration = _clean_scores(scorer, view)
        if not present:
            verdict = "missing"
        elif calibration is None:
            verdict = "not screened"
        elif _chance(flagged, present, *calibration) > FALSE_VERDICT_RATE / len(tally.missing):
            verdict = "healthy"
        else:
            verdict = "broken" if flagged > present / 2 else "suspect"
        share = flagged / present if present else None
        health.append(ViewHealth(name, 1 - present / tally.rows, share, verdict))
    return health


def _clean_scores(scorer: ViewScorer, view: int) -> tuple[Floats, float] | None:
    clean = scorer.model.screen.clean
    if clean is None or view not in scorer.used:
        return None
    position = scorer.used.index(view)
    threshold = clean.thresholds[position]
    return (clean.scores[position], threshold) if np.isfinite(threshold) else None


def _chance(flagged: int, rows: int, clean: Floats, threshold: float) -> float:
    """Return the chance of so many flags on a sound view, whose threshold is itself random."""
    rank = int(np.searchsorted(clean, threshold, side="left")) + 1
    # SciPy sums term by term. Beyond this many rows, only the threshold's randomness matters.
    scale = min(1, 100_000 / rows)
    return float(
        betabinom.sf(int(flagged * scale) - 1, int(rows * scale), len(clean) + 1 - rank, rank)
    )


def health_strip(reasons: Labels, quarantined: Mask) -> list[dict[str, Any]]:
    """Return the flagged, missing and quarantined share of each stretch of one view's rows."""
    edges = np.linspace(0, len(reasons), int(np.clip(len(reasons) // 8, 1, _STRIP_BINS)) + 1)
    stretches = zip(edges[:-1].astype(int), edges[1:].astype(int), strict=True)
    return [
        {
            "first": start + 1,
            "last": end,
            "missing": (missing := (reasons[start:end] == "missing").mean()),
            "flagged": (reasons[start:end] != "").mean() - missing,
            "quarantined": quarantined[start:end].mean(),
        }
        for start, end in stretches
    ]
