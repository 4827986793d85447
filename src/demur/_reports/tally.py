"""Counts of a batch's decisions. Tallies of the parts of a large batch add up."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._gate.assessment import Assessment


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
        accepted, referred, repaired = None, Counter[str](), Counter[str]()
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
        correct, accepted = self.correct[rows], self.accepted[rows]
        errors = int((accepted & ~correct).sum())
        return {
            "rows": len(correct),
            "accuracy": float(correct.mean()) if len(correct) else None,
            "accepted": int(accepted.sum()),
            "errors": errors,
            "risk": errors / int(accepted.sum()) if accepted.any() else None,
        }
