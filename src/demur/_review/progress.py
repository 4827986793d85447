"""How far a review has come, as facts and in words."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from demur._core.arrays import Floats
from demur._gate.guarantees.base import percent
from demur._review.terms import Terms

_FUTILE = 0.95  # of the rows
_TELLING_LABELS = 10  # of which none is the model's answer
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
    def facts(self) -> dict[str, Any]:
        terms = self.terms
        return {
            "max_error": terms.max_error,
            "min_accuracy": terms.min_accuracy,
            "max_miss": {",".join(classes): rate for classes, rate in terms.max_miss.items()},
            "by_segment": terms.by_segment,
            "level": terms.level,
            "agree": terms.agree,
            "rows": self.rows,
            "labelled": self.labelled,
            "given_up": self.given_up,
            "waiting": self.waiting,
            "labels_left": self.labels_left,
            "labels_range": list(self.labels_range),
            "round": self.n_rounds,
            "done": self.is_done,
            "met": self.is_met,
            "accepted": self.accepted,
            "most_wrong": self.most_wrong,
            "targets": [
                {
                    "promise": terms.promises[tally.promise].in_words,
                    "segment": tally.segment or None,
                    "unseen": tally.unseen,
                    "most": tally.most_faults,
                    "met": tally.is_met,
                }
                for tally in self.tallies
            ],
            "statement": str(self),
        }

    def __str__(self) -> str:
        if not self.is_done:
            return self._unfinished()
        return self._certificate() if self.is_met else self._failure()

    def _unfinished(self) -> str:
        for_whom = f" until {self.terms.agree} people agree" if self.terms.agree > 1 else ""
        words = (
            f"The review of {self.rows:,} rows is not done, and certifies nothing yet. "
            f"{self.labelled:,} are labelled and {self.waiting:,} wait{for_whom}."
        )
        if self.asked_again or self._has_given_up_too_many:
            return f"{words} {self.obstacle}"
        fewest, most = self.labels_range
        needed = f"{fewest:,} to {most:,}" if fewest < most else f"{most:,}"
        guess = "By a first guess, it" if self.n_rounds == 1 else "It"
        expected = f"{guess} expects to need {needed} more labels."
        if self.terms.max_miss and self.n_rounds == 1:
            expected += " A rare class is dear: only a large sample shows that few are missed."
        return " ".join(filter(None, [words, expected, self.obstacle]))

    @property
    def _has_given_up_too_many(self) -> bool:
        """Whether the given-up rows alone break a promise, as far as the counts can tell."""
        n_possible = self.rows - self.given_up
        budgets = (p.budget(self.rows, self.given_up, n_possible) for p in self.terms.promises)
        return any(budget.rows < 0 for budget in budgets)

    @property
    def obstacle(self) -> str:
        """What keeps an unfinished review from its promise, or from saving labels, if anything."""
        target = self.terms.in_words
        if self.is_done:
            return ""
        if self.asked_again:
            return (
                f"{self.asked_again:,} rows were given up, which is too many for {target}. So they "
                "are asked for once more. The more of them get a label, the fewer others need one."
            )
        if self._has_given_up_too_many:
            return (
                f"{self.given_up:,} were given up, so the promise cannot be met as it stands: that "
                f"is too many for {target}. They will be asked for once more when no other row "
                "waits."
            )
        if not self.is_futile:
            return ""
        if self.wrong >= _TELLING_LABELS and not self.right:
            return (
                "No label so far is the model's answer, so the two may use different words for "
                "the classes. If so, label again in the model's words, or start anew from a log "
                "in those of the labels."
            )
        words = (
            f"For {target}, this model will save few labels or none. That would take a better "
            "model, a looser promise or a larger file."
        )
        if not (self.given_up and (self.terms.min_accuracy or self.terms.max_miss)):
            return words
        counted = f"The {self.given_up:,} rows that were given up count against {target}."
        if self.terms.max_miss or self.given_up > self.terms.allowed_error * self.rows / 2:
            return f"{counted} Few labels will be saved unless some of those get one."
        return words

    def _failure(self) -> str:
        return (
            f"Of {self.rows:,} rows, {self.labelled:,} were labelled and {self.given_up:,} were "
            f"given up, so it cannot have {self.terms.in_words}, and no row keeps the model's "
            "label unseen. To go on, label some of the given-up rows."
        )

    def _certificate(self) -> str:
        terms = self.terms
        words = f"Of {self.rows:,} rows, {self.labelled:,} were labelled"
        if self.given_up:
            words += f", {self.given_up:,} were given up and have no label,"
        if not self.unseen:
            return f"{words} and none keeps the model's label unseen. {terms.assumption}"
        words += f" and {self.unseen:,} keep the model's label"
        confidence = f"with {percent(terms.level)} confidence"
        if terms.by_segment:
            n_segments = len(self.tallies) // len(terms.promises)
            targets = " and ".join(promise.in_words for promise in terms.promises)
            each = f"Each of the {n_segments:,} segments has, {confidence} of its own, {targets}"
            return f"{words}. {each.replace('the finished file', 'its rows')}. {terms.assumption}"
        conclusions = (terms.promises[t.promise].conclusion(t.most_faults) for t in self.tallies)
        return f"{words}; {confidence} {'; and '.join(conclusions)}. {terms.assumption}"

    def statement_without(self, n_erased: int) -> str:
        """Say what holds of the finished file once some of its rows are erased."""
        if not (n_erased and self.is_met):
            return str(self)
        n_left = self.rows - n_erased
        n_imperfect = min((self.most_wrong or 0) + self.given_up, n_left)
        least = math.floor(1000 * (1 - n_imperfect / n_left)) / 1000
        return (
            f"{n_erased:,} of the review's {self.rows:,} rows were erased, so its certificate is "
            f"not of this file. With {percent(self.terms.level)} confidence at most "
            f"{n_imperfect:,} of the {n_left:,} rows that are left are wrong or lack a label, so "
            f"at least {percent(least)} are right. {self.terms.assumption}"
        )
