"""What a batch says about each view."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import betabinom

from demur._core.arrays import Floats, Labels
from demur._reports.tally import Tally
from demur._views.scorer import ViewScorer

FALSE_VERDICT_RATE = 0.01
_STRIP_BINS = 80


@dataclass(frozen=True)
class ViewHealth:
    view: str
    missing_share: float
    flagged_share: float | None  # of the rows that have the view
    verdict: str  # healthy, suspect, broken, missing or not screened


def view_health(scorer: ViewScorer, tally: Tally) -> list[ViewHealth]:
    health = []
    for view, name in enumerate(scorer.encoded_layout.names):
        present, flagged = tally.rows - int(tally.missing[view]), int(tally.flagged[view])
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


def health_strip(reasons: Labels) -> list[dict[str, Any]]:
    """Return the flagged and missing share of each stretch of one view's rows."""
    edges = np.linspace(0, len(reasons), int(np.clip(len(reasons) // 8, 1, _STRIP_BINS)) + 1)
    stretches = zip(edges[:-1].astype(int), edges[1:].astype(int), strict=True)
    return [
        {
            "first": start + 1,
            "last": end,
            "missing": (missing := (reasons[start:end] == "missing").mean()),
            "flagged": (reasons[start:end] != "").mean() - missing,
        }
        for start, end in stretches
    ]
