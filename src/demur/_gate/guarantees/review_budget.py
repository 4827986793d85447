"""`max_referred`: refer about that share of rows, and certify the error that this earns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtri

from demur._core.arrays import Floats, Mask
from demur._core.splits import shuffled_by_content
from demur._gate.guarantees.base import Conditions, percent
from demur._gate.guarantees.error_bound import ErrorBound
from demur._gate.risk_control import passes
from demur._gate.scorer import Scorer
from demur._gate.scoring import Sample
from demur._gate.spec import GateSpec

# Of the level: for the budget's own threshold, for one that takes in a block of ties, and for
# each stricter one, which accepts these shares of the rows. A pattern may need those.
_OWN_SHARE = 0.8
_TIES_SHARE = 0.1
_STRICTER_SHARE = 0.025
_STRICTER = (0.9, 0.75, 0.55, 0.3)
_PLACING_SHARE = 0.2  # of the rows, which place the threshold for ties
_OVER_BUDGET = 0.02  # of the rows, which may still be referred
_NO_BOUND = 0.99


class Offer(NamedTuple):
    threshold: float
    bound: float
    referred: float


def error_at_most(errors: int, rows: int, delta: float) -> float:
    """Return Clopper and Pearson's upper end."""
    return float(bdtri(errors, rows, delta)) if errors < rows else 1.0


def threshold_referring(score: Floats, share: float) -> float:
    """Return the threshold that refers about this share of the rows.

    It reads no row above it, so those are independent draws of all rows above it.
    """
    rank = min(int(share * (len(score) + 1)), len(score))
    return (
        float(np.nextafter(np.partition(score, rank - 1)[rank - 1], math.inf))
        if rank
        else -math.inf
    )


@dataclass(frozen=True)
class ReviewBudget(ErrorBound):
    """A limit on the share referred. `rate` is the error bound that the calibration rows earned."""

    budget: float = 0.0

    @classmethod
    def asked_by(cls, spec: GateSpec) -> list[Self]:
        return (
            [cls(spec.earned or _NO_BOUND, budget=spec.max_referred)] if spec.max_referred else []
        )

    @property
    def words(self) -> str:
        return f"{super().words}, for a budget of {percent(self.budget)} referred"

    def refusal(self, scorer: Scorer) -> str:
        if scorer.is_cascade:
            return "max_referred has no proof for a cascade: leave out consult."
        return ""

    def completed_spec(
        self, spec: GateSpec, usual: Callable[[], Sample], conditions: Conditions
    ) -> GateSpec:
        return replace(spec, earned=self.earned(usual(), conditions.delta, conditions.floor))

    def earned(self, sample: Sample, delta: float, floor: float = -math.inf) -> float:
        """Return the bound, rounded up to three digits."""
        offers = self._offers([sample], delta, floor)[:2]
        most = max(self.budget, min(offer.referred for offer in offers)) + _OVER_BUDGET
        bound = min(offer.bound for offer in offers if offer.referred <= most)
        digits = 2 - math.floor(math.log10(bound))
        return float(min(math.ceil(bound * 10**digits) / 10**digits, _NO_BOUND))

    def thresholds(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        offers = self._offers(samples, conditions.delta, limits.max())
        if passing := [offer.threshold for offer in offers if offer.bound <= self.rate]:
            return np.full(len(limits), min(passing)), ""
        failure = conditions.failure(f"{percent(self.rate)} error", len(samples[0].score), math.inf)
        return np.full(len(limits), math.inf), f"{failure}: it takes more {conditions.unit}."

    def _offers(
        self, samples: Sequence[Sample], delta: float, floor: float = -math.inf
    ) -> list[Offer]:
        """Return thresholds with their bounds. All hold together, so any may be taken."""
        first = samples[0]
        score = np.where(first.eligible, first.score, -np.inf)
        shares = {self.budget: _OWN_SHARE} | {
            1 - accepted * (1 - self.budget): _STRICTER_SHARE for accepted in _STRICTER
        }
        tries: list[tuple[float, Mask | bool, float]] = [
            (threshold_referring(score, share), True, part) for share, part in shares.items()
        ]
        if len(samples) == 1:
            tries.insert(1, (*self._below_ties(first, score), _TIES_SHARE))

        def offer(threshold: float, tested: Mask | bool, part: float) -> Offer:
            counted = (sample.counted(tested) for sample in samples)
            right = [correct[passes(scores, threshold)] for scores, correct in counted]
            bound = max(
                error_at_most(int((~outcomes).sum()), len(outcomes), part * delta)
                for outcomes in right
            )
            return Offer(
                threshold,
                bound,
                float((~first.eligible | (score < threshold)).mean()) if len(score) else 1,
            )

        return [offer(max(threshold, floor), tested, part) for threshold, tested, part in tries]

    def _below_ties(self, sample: Sample, score: Floats) -> tuple[float, Mask]:
        """Return a threshold just under the budget's score, and the rows that did not set it."""
        placing = shuffled_by_content(score)[: int(_PLACING_SHARE * len(score))]
        at = np.sort(score[placing])[int(self.budget * len(placing))] if len(placing) else math.inf
        return float(at - 3 * sample.rounding), ~np.isin(np.arange(len(score)), placing)
