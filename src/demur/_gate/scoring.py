"""Rows as the gate sees them. Calibration rows and new rows both come through here.

Only what is missing picks a row's rule. All that follows from its content, such as a repair or a
discount, is part of the score that is tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._gate.clearance import ROUNDINGS, clearance_thresholds, clearances_of, reaches
from demur._gate.scorer import Decision, Referral

# A part counts as missing once it has lost this much more of its cells than nearly all
# calibration rows did. One column in five is still taken as whole.
_GAP_MARGIN = 0.2 + 1e-9
_NEARLY_ALL = 0.95
NEVER_READ = -1.0  # as a limit on gaps, which no part is within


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
    clearances: Floats | None = None  # (rows, bounded sets), rounded like the score

    def reaching(self, thresholds: Floats) -> Mask:
        return reaches(thresholds, self.score, self.predicted, self.clearances)

    def ranking(self, offset: Floats) -> Floats:
        """Return, for each row, the highest t at which it reaches the thresholds t - `offset`."""
        score = self.score + offset[self.predicted]
        if self.clearances is None:
            return np.asarray(score)
        shifted = self.clearances + clearance_thresholds(offset, self.clearances)
        return np.asarray(np.minimum(score, shifted.min(axis=1)))

    def counted(
        self, rows: Mask | bool = True, offset: Floats | None = None
    ) -> tuple[Floats, Mask]:
        """Return the scores and outcomes that the error test may use."""
        correct = self.predicted == self.truth
        # The test cannot see a discounted row's second threshold. Counting such rows only when
        # they are wrong keeps the bound true, whichever of them that threshold removes.
        counted = self.eligible & ~(self.discounted & correct) & rows
        score = self.score if offset is None else self.ranking(offset)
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
    leads: Floats | None = None  # (rows, bounded sets), if the spec uses clearances

    def reaching(self, thresholds: Floats, rows: Ints | Mask) -> Mask:
        """Return which of these rows reach a rule's thresholds."""
        score = self.score[rows]
        clearances = clearances_of(score, None if self.leads is None else self.leads[rows])
        return reaches(thresholds, score, self.certified.predicted[rows], clearances)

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
            leads=None if self.leads is None else self.leads[rows],
        )

    def sample(self, truth: Ints, rounding: float, among: Mask, share: float = 1.0) -> Sample:
        """Return rows for the tests, each rounded the way that harms them."""
        predicted = self.certified.predicted
        misleading = None
        harm = np.where(predicted == truth, -rounding, rounding)
        score = self.score + harm
        clearances = clearances_of(self.score + ROUNDINGS * harm, self.leads)
        if self.runs:
            wrong = [np.where(run.predicted != truth, run.score, -np.inf) for run in self.runs]
            misleading = np.max(wrong, axis=0)[among] + rounding
        eligible = self.obstacle == Referral.NONE
        columns = score[among], predicted[among], truth[among], eligible[among]
        return Sample(
            *columns,
            discounted=self.discounted[among],
            misleading=misleading,
            share=share,
            rounding=rounding,
            clearances=None if clearances is None else clearances[among],
        )


def gap_limits(decision: Decision, fewest: int = 0) -> Floats:
    """Return each part's limit. One that fewer than `fewest` rows have is never read.

    No pattern with it could be certified, so a new row that has it fares better without. That is
    decided by counts alone, and only where enough rows have all the other parts.
    """
    usual = [
        np.quantile(gaps[present], _NEARLY_ALL, method="lower") if present.any() else 0.0
        for gaps, present in zip(decision.gaps.T, decision.present.T, strict=True)
    ]
    limits = np.add(usual, _GAP_MARGIN)
    is_rare = decision.present.sum(axis=0) < fewest
    if not is_rare.all() and decision.present[:, ~is_rare].all(axis=1).sum() >= fewest:
        limits[is_rare] = NEVER_READ
    return np.asarray(limits)


def patterns_of(decision: Decision, limits: Floats) -> Mask:
    return np.asarray(decision.present & (decision.gaps <= limits))
