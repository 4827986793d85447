"""`tolerate=1`: few rows are accepted and wrong, whatever any one view of each holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import listed
from demur._gate.guarantees.base import Conditions, Guarantee, Trial, percent
from demur._gate.risk_control import exceedance_threshold, flawless_rows
from demur._gate.scorer import Reading, Referral, Scorer
from demur._gate.scoring import Sample, Scored
from demur._gate.spec import GateSpec


@dataclass(frozen=True)
class AnyOneView(Guarantee):
    uncovered: ClassVar[str] = "a second corrupt view"

    @classmethod
    def asked_by(cls, spec: GateSpec) -> list[Self]:
        return [cls(spec.max_error)] if spec.tolerate and spec.max_error else []

    @property
    def words(self) -> str:
        return (
            f"whatever any one view of each row holds, at most {percent(self.rate)} of all rows "
            "are accepted and wrong"
        )

    def refusal(self, scorer: Scorer) -> str:
        if len(scorer.parts) < 2:
            return (
                "tolerate=1 takes at least two views that are not constant, so that one is left "
                "when another is hidden. With one, only tolerate=0 is possible."
            )
        if shared := scorer.shared_columns:
            return (
                f"tolerate=1 takes views that share no column, but {listed(shared)} is in several, "
                "so one corrupt view would reach the others. Give each column to one view, or "
                "certify again without tolerate."
            )
        return ""

    def restricted(self, scorer: Scorer, reading: Reading, scored: Scored) -> Scored:
        runs = scorer.without_each(reading.keeping(scored.patterns))
        agree = np.all([run.predicted == scored.certified.predicted for run in runs], axis=0)
        obstacle = np.where(scored.obstacle, scored.obstacle, ~agree * Referral.CONFLICT)
        obstacle[scored.damaged] = Referral.NO_DATA  # a corrupt view must not hide a sound one
        score = np.min([scored.score, *(run.score for run in runs)], axis=0)
        return replace(scored, score=score, confidence=expit(score), obstacle=obstacle, runs=runs)

    def thresholds(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        # A corrupt view may pose as missing, so rows that have one view more come here too.
        for sample in (*samples, *conditions.with_one_more_part()):
            assert sample.misleading is not None
            harmful = sample.misleading[sample.misleading > -math.inf]
            n_rows = len(sample.truth)
            limit = exceedance_threshold(harmful, n_rows, self.rate, conditions.delta)
            limits = np.maximum(limits, limit)
            if limit == math.inf:
                least = flawless_rows(self.rate, conditions.delta)
                return limits, (
                    f"{conditions.failure(f'{percent(self.rate)} error', n_rows, least)}: with "
                    f"tolerate, it takes at least {least} {conditions.unit} with no error."
                )
        return limits, ""

    def trials(self, label: Ints, truth: Ints, accepted: Mask, classes: Labels) -> list[Trial]:
        return [Trial(self.words, np.ones_like(accepted), accepted & (label != truth), accepted)]
