"""The chances of a review's next round. The bound holds whatever is planned here.

It looks for the one round that would end the review with the fewest labels, if the risks were
right. Then it takes a part of that, so that the labels can correct the risks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from demur._core.arrays import Floats
from demur._review.bound import Evidence, charge

_LEVELS = 200  # of risk
_STAKES = np.geomspace(2e-5, 0.6, 36)[:, None]
_BISECTIONS = 24
# A row's chance is 1 - exp(-stake), over a leverage. At 1, a drawn error would cost everything.
_LEVERAGES = np.geomspace(1e-5, 0.75, 200)
_GAINS = _LEVERAGES / (1 - _LEVERAGES) + np.log1p(-_LEVERAGES)
_PILOT = 2.0  # times the square root of the rows
# By round after the pilot: the share taken of the plan's stake and of its referrals, and the
# standard errors by which it aims under the budget.
_PACE = (
    (0.2, 0.4, 0.0),
    (0.25, 0.45, 0.0),
    (0.3, 0.5, 0.0),
    (0.35, 0.5, 0.0),
    (0.5, 0.5, 0.0),
    (0.7, 0.6, 0.0),
    (1.0, 1.0, -0.5),
    (1.0, 1.0, 0.3),
    (1.0, 1.0, 1.5),
    (1.0, 1.0, 3.0),
    (1.0, 1.0, 6.0),
)
_STAKE_ON_NEWS = 0.05
_SMALL_ROUND = 15  # labels. A smaller plan is not worth taking in parts


@dataclass(frozen=True)
class Budget:
    """The wrong rows that may stay unseen: so many, plus a share of the unseen rows."""

    rows: float
    share: float

    def of(self, n_unseen: Any) -> Any:
        return self.rows + self.share * n_unseen


@dataclass(frozen=True)
class Plan:
    stake: float
    chance: Floats  # for each stratum
    labels: float  # that are expected until the review ends


def next_round(
    risk: Floats, unseen: Floats, evidence: Evidence, budget: Budget, n_rounds: int
) -> Plan:
    """Plan a round from each stratum's `risk` and its `unseen` rows. The first is a pilot."""
    odds = logit(risk.clip(1e-6, 1 - 1e-6))
    levels = ((odds - odds.min()) / max(np.ptp(odds), 1e-9) * (_LEVELS - 1)).astype(int)
    rows = np.bincount(levels, unseen, _LEVELS).astype(float)
    risks = (np.bincount(levels, unseen * risk, _LEVELS) / np.maximum(rows, 1)).clip(1e-6)
    stake_share, referral_share, margin = _PACE[np.clip(n_rounds - 1, 0, len(_PACE) - 1)]
    stake, chance = _cheapest_finish(risks, rows, evidence, budget, margin)
    labels = float(chance @ rows)
    if not n_rounds:
        stake, chance = _pilot(risks, rows)
    elif labels > _SMALL_ROUND and stake_share < 1:
        stake, chance = _part_of(stake, chance, rows, stake_share, referral_share)
    return Plan(stake, chance[levels], labels)


def _pilot(risk: Floats, rows: Floats) -> tuple[float, Floats]:
    """Draw from all rows, and more from those with low scores."""
    weight = np.sqrt(risk)
    chance = np.minimum(_PILOT * np.sqrt(rows.sum()) * weight / (weight @ rows), 1)
    return float(chance[rows > 0].min()) / 4, chance


def _cheapest_finish(
    risk: Floats, rows: Floats, evidence: Evidence, budget: Budget, margin: float
) -> tuple[float, Floats]:
    """For each stake, find the highest cut in risk that meets the budget. Take the cheapest."""
    stakes = evidence.stakes + _STAKES

    def chances(cut: Floats) -> Floats:
        # Where one more label lowers the bound as much as a referral at the cut does.
        leverage = np.interp(stakes * (cut - risk) / risk, _GAINS, _LEVERAGES)
        return np.asarray(np.minimum(-np.expm1(-_STAKES) / leverage, 1))

    def is_enough(chance: Floats) -> Floats:
        each = charge(_STAKES, chance) - stakes
        found = rows * risk * chance
        mean = evidence.charges + (found * each).sum(axis=1)
        spread = np.sqrt((found * (1 - risk * chance) * each**2).sum(axis=1))
        allowed = budget.of((1 - chance) @ rows)
        return np.asarray(mean + margin * spread <= stakes[:, 0] * allowed)

    low = np.full_like(_STAKES, np.log(max(budget.share, 1e-6)))
    high = np.full_like(_STAKES, np.log(100.0))
    is_possible = is_enough(chances(np.exp(low)))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        holds = is_enough(chances(np.exp(middle)))[:, None]
        low, high = np.where(holds, middle, low), np.where(holds, high, middle)
    chance = chances(np.exp(low))
    if not is_possible.any():  # it takes every row, unless the labels bring better news
        return _STAKE_ON_NEWS, np.ones(len(risk))
    best = int(np.where(is_possible, chance @ rows, np.inf).argmin())
    return float(_STAKES[best, 0]), chance[best]


def _part_of(
    stake: float, chance: Floats, rows: Floats, stake_share: float, referral_share: float
) -> tuple[float, Floats]:
    """Scale the sample down, and refer only the riskiest of the rows that the plan refers."""
    referred = np.where(chance == 1, rows, 0)
    riskier = referred[::-1].cumsum()[::-1] - referred
    taken = ((referral_share * referred.sum() - riskier) / np.maximum(rows, 1)).clip(0, 1)
    part = np.maximum(stake_share * chance, np.where(chance == 1, taken, 0))
    return float(-np.log1p(stake_share * np.expm1(-stake))), part
