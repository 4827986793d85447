"""A review's rows: which were asked for, in which round, and what came of them.

A *target* is one promise in one segment. All targets share one draw: a row's chance is the highest
that any of them wants. Each has its own stakes, evidence and budget.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, members
from demur._review.bound import Evidence
from demur._review.lot import Lot
from demur._review.plan import Budget, Plan, Prospect, next_round
from demur._review.progress import ReviewProgress, Tally


class Outcome(IntEnum):
    UNSEEN = 0
    WAITING = 1
    RIGHT = 2
    WRONG = 3
    GIVEN_UP = 4


def outcomes_where(is_waiting: Mask, is_given_up: Mask, is_right: Mask) -> Ints:
    """Return the outcome of each seen row. The first of the three that holds decides."""
    cases = [is_waiting, is_given_up, is_right]
    return np.select(cases, [Outcome.WAITING, Outcome.GIVEN_UP, Outcome.RIGHT], Outcome.WRONG)


class Target(NamedTuple):
    """How one promise stands in one segment."""

    promise: int  # its place among the terms' promises
    segment: int
    unseen: Ints  # the rows that may be faults
    claimed: Ints  # the other unseen rows, to which the model gave a class of `max_miss`
    n_of_class: int  # rows that were asked for, and are of such a class
    evidence: Evidence
    budget: Budget

    @property
    def most_faults(self) -> int:
        return self.evidence.most_wrong(len(self.unseen))

    @property
    def is_met(self) -> bool:
        return bool(self.most_faults <= self.budget.of(len(self.unseen)) + 1e-9)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether given-up rows break the promise, even if every unseen row were a find."""
        return bool(self.budget.of(0, len(self.unseen) + len(self.claimed)) < -1e-9)


@dataclass
class Rounds:
    progress: ReviewProgress
    lot: Lot
    # For each row:
    outcome: Ints
    truth: Ints  # its label, coded as `lot.said` is
    round: Ints  # in which it was drawn, or during which it was labelled unasked
    chance: Floats  # with which it was drawn, or NaN

    @classmethod
    def unseen(cls, progress: ReviewProgress, lot: Lot) -> "Rounds":
        n_rows = progress.rows
        return cls(
            progress,
            lot,
            outcome=np.full(n_rows, Outcome.UNSEEN, np.int8),
            truth=np.full(n_rows, len(lot.classes), np.int32),
            round=np.zeros(n_rows, np.int32),
            chance=np.full(n_rows, np.nan),
        )

    def rows_with(self, outcome: Outcome) -> Ints:
        return np.flatnonzero(self.outcome == outcome.value)

    def refer(self, rows: Mask) -> None:
        """Ask for these rows in any case. It comes before the first round."""
        self.outcome[rows] = Outcome.WAITING

    def record(self, rows: Ints, outcomes: Ints, truths: Ints) -> None:
        """Store rows' outcomes and truths. An unseen one joins this round, with no chance."""
        self.round[rows[self.outcome[rows] == Outcome.UNSEEN]] = self.progress.n_rounds
        self.outcome[rows] = outcomes
        self.truth[rows] = truths

    def advance(self) -> Ints:
        """Unless labels are awaited, end the review or draw its next round.

        Return the given-up rows that it asks for once more, whose votes the caller must drop.
        """
        self._recount_and_reopen()
        # Rows that the model itself referred do not hold up the first draw.
        while self.progress.n_rounds == 0 or not self.progress.waiting:
            targets = self.targets()
            is_lost = any(target.is_out_of_reach for target in targets)
            if is_lost and not self.progress.asked_again:
                return self._ask_again()
            if is_lost or all(target.is_met for target in targets):
                if not self.progress.waiting:
                    self._conclude(targets)
                break
            self._draw(targets)
            self._recount_and_reopen()
        return np.empty(0, dtype=int)

    def _recount_and_reopen(self) -> None:
        """Count the outcomes into `progress`, and clear its conclusion."""
        counts = np.bincount(self.outcome, minlength=len(Outcome)).tolist()
        self.progress = replace(
            self.progress.reopened(),
            waiting=counts[Outcome.WAITING],
            labelled=counts[Outcome.RIGHT] + counts[Outcome.WRONG],
            given_up=counts[Outcome.GIVEN_UP],
            wrong=counts[Outcome.WRONG],
            right=counts[Outcome.RIGHT],
        )

    def _ask_again(self) -> Ints:
        """Have the given-up rows wait once more, since no other label can save the promise."""
        rows = self.rows_with(Outcome.GIVEN_UP)
        self.outcome[rows] = Outcome.WAITING
        self.progress = replace(self.progress, asked_again=len(rows))
        self._recount_and_reopen()
        return rows

    # The evidence

    def _kinds_of_rows(self, promise: int) -> tuple[Mask, Mask, Mask]:
        """Return the rows that may be a promise's faults, those known to be, and its finds."""
        promised = self.progress.terms.promises[promise]
        if not promised.classes:
            nothing = np.zeros(len(self.outcome), dtype=bool)
            return ~nothing, self.outcome == Outcome.WRONG, nothing
        is_labelled = (self.outcome == Outcome.RIGHT) | (self.outcome == Outcome.WRONG)
        is_of_class = is_labelled & self.lot.is_of(promised, self.truth)
        may_be_fault = ~self.lot.is_of(promised, self.lot.said)
        # A label that nobody asked for earns no credit, and so adds nothing to the budget.
        # Round 0 has the rows that the model referred, which are asked for without a draw.
        was_asked = ~np.isnan(self.chance) | (self.round == 0)
        return may_be_fault, may_be_fault & is_of_class, is_of_class & was_asked

    def targets(self, level: float | None = None) -> list[Target]:
        """Return how each promise stands in each segment, by default at its own confidence."""
        terms = self.progress.terms
        promises = range(len(terms.promises))
        segments = members(self.lot.segment)
        level = level or terms.level_of_each
        return [target for at in promises for target in self._targets_of(at, segments, level)]

    def _targets_of(self, promise: int, segments: list[Ints], level: float) -> Iterator[Target]:
        may_be_fault, is_fault, is_find = self._kinds_of_rows(promise)
        is_unseen = self.outcome == Outcome.UNSEEN
        is_given_up = self.outcome == Outcome.GIVEN_UP
        is_charged = is_fault | (is_given_up & may_be_fault)
        budget_for = self.progress.terms.promises[promise].budget
        for segment, rows in enumerate(segments):
            charged = rows[is_charged[rows]]
            unseen = rows[is_unseen[rows]]
            n_of_class = int(is_find[rows].sum())
            evidence = Evidence.of(
                self.progress.stakes_of(promise, segment),
                level,
                self.round[charged],
                self.chance[charged],
                is_fault[charged],
            )
            yield Target(
                promise=promise,
                segment=segment,
                unseen=unseen[may_be_fault[unseen]],
                claimed=unseen[~may_be_fault[unseen]],
                n_of_class=n_of_class,
                evidence=evidence,
                budget=budget_for(len(rows), int(is_given_up[rows].sum()), n_of_class),
            )

    def _conclude(self, targets: list[Target]) -> None:
        terms = self.progress.terms
        n_segments = len(self.lot.segments)
        most_wrong = self.progress.unseen
        if not terms.promises[0].classes:
            # A sum over the segments holds only if each of them is that much surer.
            level = 1 - (1 - terms.level_of_each) / n_segments
            surer = targets if n_segments == 1 else self.targets(level)
            most_wrong = sum(target.most_faults for target in surer if target.promise == 0)
        tallies = [
            Tally(
                promise=target.promise,
                segment=self.lot.segments[target.segment],
                unseen=len(target.unseen) + len(target.claimed),
                most_faults=target.most_faults,
                is_met=target.is_met,
            )
            for target in targets
        ]
        self.progress = replace(self.progress, most_wrong=most_wrong, tallies=tallies)

    # The draw

    def _draw(self, targets: list[Target]) -> None:
        """Draw a round for the targets that are not met. The others place no stake."""
        progress = self.progress
        stakes = np.zeros((len(progress.terms.promises), len(self.lot.segments)))
        chance, chance_to_finish = np.zeros((2, progress.rows))
        risks = list(map(self._risks, range(len(stakes))))
        for target in targets:
            if target.is_met:
                continue
            strata = self.lot.strata[target.promise]
            risk, precision = risks[target.promise]
            plan = finish = Plan(0.0, np.ones(len(risk)), 1.0)  # where only finds can help
            if len(target.unseen):
                prospect = Prospect(
                    risk=risk,
                    rows=strata.count(target.unseen),
                    evidence=target.evidence,
                    budget=target.budget,
                    claimed=len(target.claimed),
                    precision=precision,
                )
                plan, finish = next_round(prospect, progress.n_rounds)
            stakes[target.promise, target.segment] = plan.stake
            _raise_chances(chance, plan, target, strata.of_rows)
            _raise_chances(chance_to_finish, finish, target, strata.of_rows)
            # This is all that the proof asks of a plan.
            assert (chance[target.unseen] > -np.expm1(-plan.stake)).all()

        drawn = np.flatnonzero(self.coins() < chance)
        self.outcome[drawn] = Outcome.WAITING
        self.round[drawn] = progress.n_rounds + 1
        self.chance[drawn] = chance[drawn]
        self.progress = progress.after_draw(stakes, max(chance_to_finish.sum() - len(drawn), 0))

    def _risks(self, promise: int) -> tuple[Floats, float]:
        """Return each stratum's risk of a fault, and the share of claimed rows that are finds."""
        may_be_fault, is_fault, is_find = self._kinds_of_rows(promise)
        is_labelled = (self.outcome == Outcome.RIGHT) | (self.outcome == Outcome.WRONG)
        strata = self.lot.strata[promise]
        labelled = strata.count(np.flatnonzero(is_labelled & may_be_fault))
        risk = strata.risks(labelled, strata.count(np.flatnonzero(is_fault)))
        checked = is_labelled & ~may_be_fault
        # Until labels say otherwise, two claimed rows in three are taken to be finds.
        return risk, float((is_find & checked).sum() + 2) / (checked.sum() + 3)

    def coins(self) -> Floats:
        """Return a uniform number for each row, which is new in each round."""
        progress = self.progress
        rng = np.random.default_rng([int(progress.terms.secret, 16), progress.n_rounds])
        return rng.random(progress.rows)[self.lot.strata[0].position]


def _raise_chances(chance: Floats, plan: Plan, target: Target, stratum_of_rows: Ints) -> None:
    """Raise the chances of a target's rows, in place, to those that its plan wants."""
    wanted = plan.chance[stratum_of_rows[target.unseen]]
    chance[target.unseen] = np.maximum(chance[target.unseen], wanted)
    chance[target.claimed] = np.maximum(chance[target.claimed], plan.claimed_chance)
