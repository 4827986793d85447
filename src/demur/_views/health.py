"""What a batch says about each view. Tallies of the parts of a large batch add up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import betabinom

from demur._core.arrays import Floats, Ints
from demur._gate.assessment import Assessment

FALSE_VERDICT_RATE = 0.01


@dataclass(frozen=True)
class Tally:
    rows: int
    accepted: int | None
    missing: Ints
    flagged: Ints  # not counting the missing
    drift_counts: Ints | None

    @classmethod
    def of(cls, result: Assessment) -> "Tally":
        reasons = (
            np.empty((0, 0), dtype=object) if result.view_reason is None else result.view_reason
        )
        missing = (reasons == "missing").sum(axis=0)
        accepted = None if result.accepted is None else int(result.accepted.sum())
        flagged = (reasons != "").sum(axis=0) - missing
        return cls(len(result), accepted, missing, flagged, result._drift_counts)

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        sums: list[Any] = [None if ours is None else ours + theirs for ours, theirs in pairs]
        return Tally(*sums)

    def drift(self, model: Any) -> list[str]:
        return [] if self.drift_counts is None else model._monitor.drifted(self.drift_counts)


@dataclass(frozen=True)
class ViewHealth:
    view: str
    missing_share: float
    flagged_share: float | None  # of the rows that have the view
    verdict: str  # healthy, suspect, broken, missing or not screened


def view_health(model: Any, tally: Tally) -> list[ViewHealth]:
    health = []
    for view, name in enumerate(getattr(model, "view_names_", [])):
        present, flagged = tally.rows - int(tally.missing[view]), int(tally.flagged[view])
        calibration = _calibration(model, view)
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


def _calibration(model: Any, view: int) -> tuple[Floats, float] | None:
    clean = getattr(model._model.screen, "clean", None)
    if clean is None or view not in model._used:
        return None
    position = model._used.index(view)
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
