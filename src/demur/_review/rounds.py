"""A review's rows: which were asked for, in which round, and what came of them."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._review.bound import Evidence
from demur._review.plan import Budget, next_round
from demur._review.progress import ReviewProgress
from demur._review.strata import Strata


class Outcome(IntEnum):
    UNSEEN = 0
    WAITING = 1
    RIGHT = 2
    WRONG = 3
    GIVEN_UP = 4


@dataclass
class Rounds:
    progress: ReviewProgress
    strata: Strata
    # For each row:
    outcome: Ints
    round: Ints  # in which it was drawn, or during which it was labelled unasked
    chance: Floats  # with which it was drawn, or NaN

    @classmethod
    def unseen(cls, progress: ReviewProgress, strata: Strata) -> "Rounds":
        n_rows = progress.rows
        outcome = np.full(n_rows, Outcome.UNSEEN, np.int8)
        return cls(progress, strata, outcome, np.zeros(n_rows, np.int32), np.full(n_rows, np.nan))

    def rows_with(self, outcome: Outcome) -> Ints:
        return np.flatnonzero(self.outcome == outcome.value)

    def refer(self, rows: Mask) -> None:
        """Ask for these rows in any case. It comes before the first round."""
        self.outcome[rows] = Outcome.WAITING

    def record(self, rows: Ints, outcomes: Ints) -> None:
        self.round[rows[self.outcome[rows] == Outcome.UNSEEN]] = len(self.progress.stakes)
        self.outcome[rows] = outcomes

    def advance(self) -> Ints:
        """Unless labels are awaited, end the review or draw its next round.

        Return the given-up rows that it asks for once more, whose votes the caller must drop.
        """
        self._count()
        while not (self.progress.waiting and len(self.progress.stakes)):
            progress = self.progress
            if progress.is_out_of_reach and not progress.asked_again:
                return self._ask_again()
            evidence = self.evidence()
            budget = progress.terms.budget(progress.rows, progress.given_up)
            most_wrong = evidence.most_wrong(progress.unseen)
            is_enough = not progress.unseen or most_wrong <= budget.of(progress.unseen) + 1e-9
            if is_enough or progress.is_out_of_reach:
                if not progress.waiting:
                    self.progress = replace(progress, most_wrong=most_wrong)
                break
            self._draw(evidence, budget)
            self._count()
        return np.empty(0, dtype=int)

    def _ask_again(self) -> Ints:
        """Have the given-up rows wait once more, since no other label can save the promise."""
        rows = self.rows_with(Outcome.GIVEN_UP)
        self.outcome[rows] = Outcome.WAITING
        self.progress = replace(self.progress, asked_again=len(rows))
        self._count()
        return rows

    def _count(self) -> None:
        counts = np.bincount(self.outcome, minlength=len(Outcome)).tolist()
        self.progress = replace(
            self.progress,
            waiting=counts[Outcome.WAITING],
            labelled=counts[Outcome.RIGHT] + counts[Outcome.WRONG],
            given_up=counts[Outcome.GIVEN_UP],
            wrong=counts[Outcome.WRONG],
            right=counts[Outcome.RIGHT],
            most_wrong=None,
        )

    def evidence(self) -> Evidence:
        rows = np.r_[self.rows_with(Outcome.WRONG), self.rows_with(Outcome.GIVEN_UP)]
        is_known = self.outcome[rows] == Outcome.WRONG
        progress = self.progress
        return Evidence.of(
            progress.stakes, progress.terms.level, self.round[rows], self.chance[rows], is_known
        )

    def _draw(self, evidence: Evidence, budget: Budget) -> None:
        strata = self.strata
        stakes = self.progress.stakes
        rows = self.rows_with(Outcome.UNSEEN)
        wrong = strata.count(self.rows_with(Outcome.WRONG))
        risk = strata.risks(wrong + strata.count(self.rows_with(Outcome.RIGHT)), wrong)
        plan = next_round(risk, strata.count(rows), evidence, budget, len(stakes))
        chance = plan.chance[strata.of_rows[rows]]
        is_drawn = self.coins()[rows] < chance
        drawn = rows[is_drawn]
        self.outcome[drawn] = Outcome.WAITING
        self.round[drawn] = len(stakes) + 1
        self.chance[drawn] = chance[is_drawn]
        self.progress = replace(
            self.progress,
            stakes=np.r_[stakes, plan.stake],
            later_labels=max(plan.labels - len(drawn), 0),
            asked_again=0,
        )

    def coins(self) -> Floats:
        """Return a uniform number for each row, which is new in each round."""
        progress = self.progress
        rng = np.random.default_rng([int(progress.terms.secret, 16), len(progress.stakes)])
        return rng.random(progress.rows)[self.strata.position]
