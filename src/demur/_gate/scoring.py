"""Rows as the gate sees them. Calibration rows and new rows both come through here.

Only what is missing picks a row's rule. All that follows from its content, such as a repair or a
discount, is part of the score that is tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._gate.scorer import Decision, Referral

# A part counts as missing once it has lost this much more of its cells than nearly all
# calibration rows did. One column in five is still taken as whole.
_GAP_MARGIN = 0.2 + 1e-9
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Sample:
    """Calibration rows as a gate sees them."""

    score: Floats  # a wrong row's at the top of its rounding, and a right row's at the bottom
    predicted: Ints
    truth: Ints
    eligible: Mask  # may be accepted at all
    discounted: Mask  # also faces the threshold of its surviving parts
    misleading: Floats | None = None  # its highest score for a wrong label with one part hidden
    share: float = 1.0  # of the confidence level
    rounding: float = 0.0

    def counted(self, rows: Mask | bool = True, lead: Floats | float = 0.0) -> tuple[Floats, Mask]:
        """Return the scores and outcomes that the error test may use."""
        correct = self.predicted == self.truth
        # The test cannot see a discounted row's second threshold. Counting such rows only when
        # they are wrong keeps the bound true, whichever of them that threshold removes.
        counted = self.eligible & ~(self.discounted & correct) & rows
        score = self.score + lead
        return (score, correct) if counted.all() else (score[counted], correct[counted])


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
        return Scored(
            guess=self.guess.take(rows),
            certified=self.certified.take(rows),
            patterns=self.patterns[rows],
            damaged=self.damaged[rows],
            score=self.score[rows],
            confidence=self.confidence[rows],
            obstacle=self.obstacle[rows],
            runs=[run.take(rows) for run in self.runs],
        )

    def sample(self, truth: Ints, rounding: float, among: Mask, share: float = 1.0) -> Sample:
        """Return rows for the tests, each rounded the way that harms them."""
        predicted = self.certified.predicted
        misleading = None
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
