"""The chances of a review's next round. The bound holds under any plan that `Rounds` takes.

It looks for the one round that would end the review with the fewest labels, if the risks were
right. Then it takes a part of that, so that the labels can correct the risks.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit, ndtr

from demur._core.arrays import Floats, Mask
from demur._review.bound import Evidence, charge

_LEVELS = 200  # of risk
_STAKES = np.geomspace(2e-5, 0.6, 36)[:, None]
_BISECTIONS = 24
# A row's chance is 1 - exp(-stake), over a leverage. At 1, a drawn error would cost everything.
_LEVERAGES = np.geomspace(1e-5, 0.75, 200)
# A row's best leverage is where this gain is stakes * (cut - risk) / risk: see `chances`.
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
# Where the budget moves with the labels, early stakes mostly fall on rows that are referred later,
# and add only noise. So the first rounds stake less, and refer only what a hopeful plan would.
_PATIENT_PACE = (
    (0.05, 0.35, -1.0),
    (0.08, 0.4, -1.0),
    (0.15, 0.5, -1.0),
    (0.25, 0.6, -0.5),
    (0.4, 0.7, -0.5),
    (0.7, 0.8, -0.5),
    *_PACE[6:],
)
# Under a bound on the share of errors, a large sample uses up the rows that earn the budget.
_BOLDEST_STAKE = 0.09
_LAST_MARGIN = _PACE[-1][2]
_WORTH_A_TRY = 0.001  # of the unseen rows, that a doubtful plan is expected to save
_STAKE_OF_A_CENSUS = 0.05  # a round that labels every row left: any stake would do
_SMALL_ROUND = 15  # labels. A smaller plan is not worth taking in parts


@dataclass(frozen=True)
class Budget:
    """The faults that may stay unseen: so many, and more for each unseen row or each find.

    A *find* is one more row that a label shows to be of a class whose misses are bounded.
    """

    rows: float
    per_unseen: float = 0.0
    per_find: float = 0.0

    def of(self, n_unseen: Any, n_finds: Any = 0) -> Any:
        return self.rows + self.per_unseen * n_unseen + self.per_find * n_finds


@dataclass(frozen=True)
class Prospect:
    """All that a plan for one target goes by."""

    risk: Floats  # that an unseen row is a fault, by stratum
    rows: Floats  # the unseen rows that may be faults, by stratum
    evidence: Evidence
    budget: Budget
    # The unseen rows that the model gave a bounded class. None is a miss, but each may be a find.
    claimed: int = 0
    precision: float = 0.0  # the share of those that are expected to be finds


@dataclass(frozen=True)
class Plan:
    stake: float
    chance: Floats  # for each stratum
    claimed_chance: float = 0.0  # for the claimed rows

    def scaled(self, share: float) -> "Plan":
        """Return a plan with this share of each chance, and as much less of a stake."""
        stake = float(-np.log1p(share * np.expm1(-self.stake)))
        return Plan(stake, share * self.chance, share * self.claimed_chance)


def next_round(prospect: Prospect, n_rounds: int) -> tuple[Plan, Plan]:
    """Return the next round, and the one that would end the review. The first is a pilot."""
    odds = logit(prospect.risk.clip(1e-6, 1 - 1e-6))
    levels = ((odds - odds.min()) / max(np.ptp(odds), 1e-9) * (_LEVELS - 1)).astype(int)
    rows = np.bincount(levels, prospect.rows, _LEVELS).astype(float)
    faults = np.bincount(levels, prospect.rows * prospect.risk, _LEVELS)
    risk = (faults / np.maximum(rows, 1)).clip(1e-6)
    budget = prospect.budget
    pace = _PATIENT_PACE if budget.per_unseen or budget.per_find else _PACE
    stake_share, referral_share, margin = pace[np.clip(n_rounds - 1, 0, len(pace) - 1)]
    finish = _cheapest_finish(replace(prospect, risk=risk, rows=rows), margin)
    if budget.per_unseen and margin < 1:
        stake_share *= min(_BOLDEST_STAKE / finish.stake, 1)
    plan = finish
    if not n_rounds:
        plan = _pilot(risk, rows, prospect.claimed)
    elif finish.chance @ rows > _SMALL_ROUND and stake_share < 1:
        plan = _part_of(finish, rows, stake_share, referral_share)
    # No row of the target is out of the draw, so that the labels can also estimate the shares.
    least = min(-math.expm1(-plan.stake) / _LEVERAGES[-1], 1)
    plan = replace(plan, claimed_chance=max(plan.claimed_chance, least))
    return replace(plan, chance=plan.chance[levels]), replace(finish, chance=finish.chance[levels])


def _pilot(risk: Floats, rows: Floats, n_claimed: int) -> Plan:
    """Draw from all rows, and more from those with low scores."""
    weight = np.sqrt(risk)
    chance = np.minimum(_PILOT * np.sqrt(rows.sum()) * weight / (weight @ rows), 1)
    claimed_chance = min(_PILOT / math.sqrt(max(n_claimed, 1)), 1)
    return Plan(float(chance[rows > 0].min()) / 4, chance, claimed_chance)


def _cheapest_finish(prospect: Prospect, margin: float) -> Plan:
    """For each stake, find the highest cut in risk that meets the budget. Take the cheapest.

    Arrays have a row for each of the stakes that are tried, and a column for each level of risk.
    """
    risk, rows, evidence, budget = prospect.risk, prospect.rows, prospect.evidence, prospect.budget
    stakes = evidence.stakes + _STAKES
    # To label a claimed row adds as much room as to refer a row of this risk does.
    claimed_risk = max(prospect.precision * budget.per_find / (1 + budget.per_find), 1e-9)

    def chances(cut: Floats) -> tuple[Floats, Floats]:
        # Where one more label lowers the bound as much as a referral at the cut does.
        leverage = np.interp(stakes * (cut - risk) / risk, _GAINS, _LEVERAGES)
        # All claimed rows or none would be best. This steps from one to the other smoothly.
        claimed = np.clip(0.5 + 2 * np.log(claimed_risk / cut[:, 0]), 0, 1)
        return np.minimum(-np.expm1(-_STAKES) / leverage, 1), claimed

    def room(cut: Floats) -> tuple[Floats, Floats]:
        """Return by how much the charges are expected to stay under the budget, and their sd."""
        chance, claimed = chances(cut)
        each = charge(_STAKES, chance) - stakes * (1 + budget.per_find)
        found = rows * risk * chance
        mean = evidence.charges + (found * each).sum(axis=1)
        spread = np.sqrt((found * (1 - risk * chance) * each**2).sum(axis=1))
        allowed = budget.of((1 - chance) @ rows, claimed * prospect.claimed * prospect.precision)
        return stakes[:, 0] * allowed - mean, spread

    def is_enough(cut: Floats) -> Mask:
        expected, spread = room(cut)
        return np.asarray(expected >= margin * spread)

    low = np.full_like(_STAKES, np.log(max(budget.per_unseen, 1e-6)))
    high = np.full_like(_STAKES, np.log(100.0))
    is_possible = is_enough(np.exp(low))
    if is_possible.any():
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            holds = is_enough(np.exp(middle))[:, None]
            low, high = np.where(holds, middle, low), np.where(holds, high, middle)
    chance, claimed = chances(np.exp(low))
    if is_possible.any():
        labels = chance @ rows + claimed * prospect.claimed
        best = int(np.where(is_possible, labels, np.inf).argmin())
        return Plan(float(_STAKES[best, 0]), chance[best], float(claimed[best]))
    # No plan is sure enough. Any that may succeed is better than to label every row.
    expected, spread = room(np.exp(low))
    success = ndtr(expected / np.maximum(spread, 1e-9))
    saved = success * ((1 - chance) @ rows)
    best = int(saved.argmax())
    if saved[best] < _WORTH_A_TRY * rows.sum() or margin >= _LAST_MARGIN:
        return Plan(_STAKE_OF_A_CENSUS, np.ones(len(risk)), 1.0)
    return Plan(float(_STAKES[best, 0]), chance[best], float(claimed[best]))


def _part_of(finish: Plan, rows: Floats, stake_share: float, referral_share: float) -> Plan:
    """Scale the sample down, and refer only the riskiest of the rows that the plan refers."""
    part = finish.scaled(stake_share)
    referred = np.where(finish.chance == 1, rows, 0)
    riskier = referred[::-1].cumsum()[::-1] - referred
    taken = ((referral_share * referred.sum() - riskier) / np.maximum(rows, 1)).clip(0, 1)
    chance = np.maximum(part.chance, np.where(finish.chance == 1, taken, 0))
    return Plan(part.stake, chance, referral_share * finish.claimed_chance)
