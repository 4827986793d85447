"""A gate for every pattern of missing views, certified on demand by masking calibration rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, members
from demur._gate.certificate import Target
from demur._gate.risk_control import passes
from demur._views.model import Decision, ViewModel
from demur._views.screens.kinds import Reading

_REMEMBERED_PATTERNS = 4096


@dataclass
class PatternGate:
    target: Target
    reading: Reading
    truth: Ints

    def __post_init__(self) -> None:
        self._remembered: dict[bytes, Floats] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PatternGate, (self.target, self.reading, self.truth)

    def rows_with(self, pattern: Mask) -> Ints:
        return np.flatnonzero(self.reading.present[:, pattern].all(axis=1))

    def thresholds(self, model: ViewModel, pattern: Mask) -> Floats:
        """Return each predicted class's threshold for rows that have just these views."""
        if (known := self._remembered.get(pattern.tobytes())) is not None:
            return known
        rows = self.rows_with(pattern)
        decision = model.decide(self.reading.take(rows).keeping(pattern))
        predicted = decision.predicted
        correct = predicted == self.truth[rows]
        # A discounted row faces a second threshold that this test cannot see. Counting such rows
        # only when they are wrong keeps the bound true whichever of them that threshold removes.
        discounted = (decision.surviving != pattern).any(axis=1)
        counted = decision.eligible & ~(discounted & correct)
        thresholds = self.target.thresholds(
            decision.score[counted],
            predicted[counted],
            correct[counted],
            decision.log_probabilities.shape[1],
        )
        if len(self._remembered) >= _REMEMBERED_PATTERNS:
            self._remembered.clear()
        self._remembered[pattern.tobytes()] = thresholds
        return thresholds

    def accept(self, model: ViewModel, present: Mask, decision: Decision) -> Mask:
        accepted, score, predicted = decision.eligible.copy(), decision.score, decision.predicted
        for patterns in (present, decision.surviving):
            open_rows = np.flatnonzero(accepted)
            if not len(open_rows):
                break
            packed = np.packbits(patterns[open_rows], axis=1)
            kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
            for rows in (open_rows[own] for own in members(kinds)):
                thresholds = self.thresholds(model, patterns[rows[0]])
                accepted[rows] = passes(score[rows], thresholds[predicted[rows]])
        return accepted
