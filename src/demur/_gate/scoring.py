"""Rows as the gate sees them. Calibration rows and new rows both come through here.

Only what is missing picks a row's rule. All that follows from its content, such as a repair or a
discount, is part of the score that is tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._gate.guarantees.base import Sample
from demur._gate.scorer import Decision, Reading, Referral, Scorer
from demur._gate.spec import GateSpec

# A part counts as missing once it has lost this much more of its cells than nearly all
# calibration rows did. One column in five is still taken as whole.
_GAP_MARGIN, _NEARLY_ALL = 0.2 + 1e-9, 0.95


@dataclass(frozen=True)
class Scored:
    guess: Decision  # from all that the rows have
    certified: Decision  # without their damaged parts
    patterns: Mask  # the parts that came whole enough
    damaged: Mask  # the rows in which the two decisions may differ
    score: Floats
    confidence: Floats
    obstacle: Ints
    runs: Sequence[Decision] = ()  # with each part hidden, if a guarantee asks for that

    @property
    def discounted(self) -> Mask:
        return np.asarray((self.certified.surviving != self.patterns).any(axis=1))

    def take(self, rows: Ints) -> "Scored":
        own = (self.patterns, self.damaged, self.score, self.confidence, self.obstacle)
        patterns, damaged, score, confidence, obstacle = (column[rows] for column in own)
        runs = [run.take(rows) for run in self.runs]
        return Scored(
            self.guess.take(rows),
            self.certified.take(rows),
            patterns,
            damaged,
            score,
            confidence,
            obstacle,
            runs,
        )

    def sample(self, truth: Ints, rounding: float, among: Mask, share: float = 1.0) -> Sample:
        """Return rows for the tests, each rounded the way that harms them."""
        predicted, misleading = self.certified.predicted, None
        score = self.score + np.where(predicted == truth, -rounding, rounding)
        if self.runs:
            wrong = [np.where(run.predicted != truth, run.score, -np.inf) for run in self.runs]
            misleading = np.max(wrong, axis=0)[among] + rounding
        eligible = self.obstacle == Referral.NONE
        columns = score[among], predicted[among], truth[among], eligible[among]
        return Sample(*columns, self.discounted[among], misleading, share, rounding)


def gap_limits(decision: Decision) -> Floats:
    usual = [
        np.quantile(gaps[present], _NEARLY_ALL, method="lower") if present.any() else 0.0
        for gaps, present in zip(decision.gaps.T, decision.present.T, strict=True)
    ]
    return np.asarray(np.add(usual, _GAP_MARGIN))


def patterns_of(decision: Decision, limits: Floats) -> Mask:
    return np.asarray(decision.present & (decision.gaps <= limits))


def score_rows(
    scorer: Scorer, spec: GateSpec, limits: Floats, reading: Reading, guess: Decision
) -> Scored:
    def keeping(decision: Decision, parts: Mask) -> Decision:
        if not len(rows := np.flatnonzero((parts != decision.present).any(axis=1))):
            return decision
        again = scorer.decide(reading.take(rows).keeping(parts[rows]))
        return decision.with_rows(rows, again, slice(None))

    supplied = keeping(guess, patterns := patterns_of(guess, limits))
    kept = patterns & (supplied.lost <= limits)
    # What a view read before it was repaired still counts once it is hidden.
    certified = replace(keeping(supplied, kept), as_read=supplied.as_read)
    damaged = (kept != guess.present).any(axis=1)
    scored = Scored(
        guess,
        certified,
        patterns,
        damaged,
        certified.score,
        certified.confidence,
        certified.referral,
    )
    for guarantee in spec.guarantees:
        scored = guarantee.restricted(scorer, reading, scored)
    return scored
