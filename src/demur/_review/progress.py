"""How far a review has come, in counts. `statements.py` puts them into words."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from demur._core.arrays import Floats
from demur._review.terms import Terms

_FUTILE = 0.95  # of the rows
# The labels still needed, as multiples of the guess: before any label, after the pilot, and later.
# They were set so that the range held in about nine runs of ten, on a dozen real files.
_RANGES = ((0.45, 2.1), (0.6, 1.5), (0.5, 1.6))
_LATE_SURPRISE = 0.1  # of all labels, which a round that was to be the last may add


@dataclass(frozen=True)
class Tally:
    """How one promise ended in one segment."""

    promise: int  # its place among the terms' promises
    segment: str
    unseen: int
    most_faults: int  # among those
    is_met: bool


@dataclass(frozen=True)
class ReviewProgress:
    """A review's terms, the stakes of each round, and its counts of rows."""

    terms: Terms
    rows: int
    # (rounds, promises, segments)
    stakes: Floats = field(default_factory=partial(np.empty, (0, 0, 0)))
    later_labels: float = 0.0  # that were expected after the last round, when it was drawn
    waiting: int = 0
    labelled: int = 0
    given_up: int = 0
    wrong: int = 0  # of the labelled rows, as of the last draw
    right: int = 0
    asked_again: int = 0  # given-up rows that were asked for once more, since the last draw
    # Once it is done:
    most_wrong: int | None = None  # among the unseen rows
    tallies: list[Tally] = field(default_factory=list)

    @property
    def n_rounds(self) -> int:
        return len(self.stakes)

    def stakes_of(self, promise: int, segment: int) -> Floats:
        return self.stakes[:, promise, segment] if self.n_rounds else np.empty(0)

    def after_draw(self, stakes: Floats, later_labels: float) -> "ReviewProgress":
        """Add a round with these (promises, segments) stakes."""
        every = np.array([*self.stakes, stakes])
        return replace(self, stakes=every, later_labels=float(later_labels), asked_again=0)

    def reopened(self) -> "ReviewProgress":
        return replace(self, most_wrong=None, tallies=[])

    @property
    def is_done(self) -> bool:
        return self.most_wrong is not None

    @property
    def is_met(self) -> bool:
        return self.is_done and all(tally.is_met for tally in self.tallies)

    @property
    def unseen(self) -> int:
        return self.rows - self.waiting - self.labelled - self.given_up

    @property
    def accepted(self) -> int:
        """The rows that keep the model's label. There are none unless the promise is met."""
        return self.unseen if self.is_met else 0

    @property
    def labels_left(self) -> int:
        return 0 if self.is_done else self.waiting + min(round(self.later_labels), self.unseen)

    @property
    def labels_range(self) -> tuple[int, int]:
        """The fewest and the most labels that are still needed, in most runs."""
        if self.is_done:
            return 0, 0
        low, high = _RANGES[min(max(self.n_rounds - 1, 0), len(_RANGES) - 1)]
        in_all = self.labelled + self.labels_left
        most = high * self.labels_left + _LATE_SURPRISE * in_all
        fewest = max(round(low * self.labels_left), self.waiting)
        return fewest, min(round(most), self.waiting + self.unseen)

    @property
    def is_futile(self) -> bool:
        """Whether nearly all rows will need a label. Only the first round's labels can tell."""
        in_all = self.labelled + self.given_up + self.labels_left
        return self.n_rounds > 1 and not self.is_done and in_all >= _FUTILE * self.rows

    @property
    def has_given_up_too_many(self) -> bool:
        """Whether the given-up rows alone break a promise, as far as the counts can tell."""
        n_possible = self.rows - self.given_up
        budgets = (p.budget(self.rows, self.given_up, n_possible) for p in self.terms.promises)
        return any(budget.rows < 0 for budget in budgets)
