"""What a review promises, and how far it has come, as facts and in words."""

import math
import secrets
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from demur._core.arrays import Floats
from demur._core.options import both_spellings, check_count, check_fraction
from demur._gate.guarantees.base import percent
from demur._review.plan import Budget

MAX_ERROR = 0.02
_FUTILE = 0.95  # of the rows
_TELLING_LABELS = 10  # of which none is the model's answer


@dataclass(frozen=True)
class Terms:
    max_error: float | None
    min_accuracy: float | None
    level: float
    secret: str = field(repr=False)  # decides the coins
    agree: int = 1  # the people who must give a row the same label

    @classmethod
    def of(
        cls,
        max_error: float | None,
        min_accuracy: float | None,
        level: float,
        random_state: Any,
        agree: int = 1,
    ) -> "Terms":
        if max_error is not None and min_accuracy is not None:
            raise ValueError(
                f"A review keeps one promise: give {both_spellings('max_error')} or "
                f"{both_spellings('min_accuracy')}, and not both."
            )
        if min_accuracy is None:
            max_error = check_fraction("max_error", MAX_ERROR if max_error is None else max_error)
        else:
            min_accuracy = check_fraction("min_accuracy", min_accuracy)
        draw = (
            secrets.token_bytes if random_state is None else check_random_state(random_state).bytes
        )
        return cls(
            max_error,
            min_accuracy,
            check_fraction("confidence_level", level),
            draw(16).hex(),
            check_count("agree", agree),
        )

    def budget(self, n_rows: int, n_given_up: int) -> Budget:
        """Return the wrong rows that may stay unseen. Given-up rows use up `min_accuracy`'s."""
        if self.min_accuracy is None:
            return Budget(0, self.max_error or 0)
        return Budget(math.floor((1 - self.min_accuracy) * n_rows + 1e-9) - n_given_up, 0)

    def with_agree(self, agree: int) -> "Terms":
        """Return the terms of a running review that asks more people for each row."""
        if check_count("agree", agree) < self.agree:
            raise ValueError(
                f"This review settles a row by {self.agree} people who agree, and its promise "
                "rests on that. It can ask for more, and not for fewer."
            )
        return replace(self, agree=agree)

    @property
    def allowed_error(self) -> float:
        """The share of rows that the promise lets be wrong."""
        return self.max_error or round(1 - (self.min_accuracy or 0), 12)

    @property
    def assumption(self) -> str:
        if self.agree == 1:
            return 'Here "right" means what one of the reviewers would say, unchecked by another.'
        return f'Here "right" means the label that {self.agree} of the reviewers would agree on.'

    @property
    def target(self) -> str:
        if self.min_accuracy is None:
            return f"at most {percent(self.max_error or 0)} wrong among the rows that nobody saw"
        return f"at least {percent(self.min_accuracy)} of the finished file right"


@dataclass(frozen=True)
class ReviewProgress:
    """A review's terms, the stake of each round, and its counts of rows."""

    terms: Terms
    rows: int
    stakes: Floats = field(default_factory=partial(np.empty, 0))  # of each round
    later_labels: float = 0.0  # that were expected after the last round, when it was drawn
    waiting: int = 0
    labelled: int = 0
    given_up: int = 0
    most_wrong: int | None = None  # among the unseen rows, once it is done
    wrong: int = 0  # of the labelled rows, as of the last draw
    right: int = 0
    asked_again: int = 0  # given-up rows that were asked for once more, since the last draw

    @property
    def is_done(self) -> bool:
        return self.most_wrong is not None

    @property
    def unseen(self) -> int:
        return self.rows - self.waiting - self.labelled - self.given_up

    @property
    def is_met(self) -> bool:
        allowed = self.terms.budget(self.rows, self.given_up).of(self.unseen)
        return self.most_wrong is not None and self.most_wrong <= allowed + 1e-9

    @property
    def accepted(self) -> int:
        """The rows that keep the model's label. There are none unless the promise is met."""
        return self.unseen if self.is_met else 0

    @property
    def _most_imperfect(self) -> int:
        """How many rows of the finished file `min_accuracy` lets be wrong or lack a label."""
        return int(self.terms.budget(self.rows, 0).rows)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the given-up rows alone break the promise."""
        return self.terms.budget(self.rows, self.given_up).rows < 0

    @property
    def labels_left(self) -> int:
        return 0 if self.is_done else self.waiting + min(round(self.later_labels), self.unseen)

    @property
    def is_futile(self) -> bool:
        """Whether nearly all rows will need a label. Only the first round's labels can tell."""
        in_all = self.labelled + self.given_up + self.labels_left
        return len(self.stakes) > 1 and not self.is_done and in_all >= _FUTILE * self.rows

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "max_error": self.terms.max_error,
            "min_accuracy": self.terms.min_accuracy,
            "level": self.terms.level,
            "agree": self.terms.agree,
            "rows": self.rows,
            "labelled": self.labelled,
            "given_up": self.given_up,
            "waiting": self.waiting,
            "labels_left": self.labels_left,
            "round": len(self.stakes),
            "done": self.is_done,
            "met": self.is_met,
            "accepted": self.accepted,
            "most_wrong": self.most_wrong,
            "statement": str(self),
        }

    def __str__(self) -> str:
        return self._certificate() if self.is_done else self._progress()

    def _progress(self) -> str:
        words = (
            f"The review of {self.rows:,} rows is not done, and certifies nothing yet. "
            f"{self.labelled:,} are labelled and {self.waiting:,} wait."
        )
        if self.is_out_of_reach or self.asked_again:
            return f"{words} {self.obstacle}"
        guess = ", by a first guess" if len(self.stakes) == 1 else ""
        expected = f"It expects to need about {self.labels_left:,} more labels{guess}."
        return " ".join(filter(None, [words, expected, self.obstacle]))

    @property
    def obstacle(self) -> str:
        """Say what keeps an unfinished review from its promise, or from saving labels, if any."""
        target = self.terms.target
        room = f"For {target}, at most {self._most_imperfect:,} rows may be wrong or lack a label."
        if self.is_done:
            return ""
        if self.asked_again:
            return (
                f"{room} {self.asked_again:,} were given up, so those are asked for once more. "
                "The more of them get a label, the fewer other rows need one."
            )
        if self.is_out_of_reach:
            return (
                f"{room} {self.given_up:,} were given up, so the promise cannot be met as it "
                "stands. They will be asked for once more when no other row waits."
            )
        if not self.is_futile:
            return ""
        if self.wrong >= _TELLING_LABELS and not self.right:
            return (
                "No label so far is the model's answer, so the two may use different words for "
                "the classes. If so, label again in the model's words, or start anew from a log "
                "in those of the labels."
            )
        if self.terms.min_accuracy and self.given_up > self._most_imperfect / 2:
            return (
                f"{room} {self.given_up:,} were given up, so few labels will be saved unless some "
                "of those get one."
            )
        return (
            f"For {target}, this model will save few labels or none. That would take a better "
            "model, a looser promise or a larger file."
        )

    def _certificate(self) -> str:
        words = f"Of {self.rows:,} rows, {self.labelled:,} were labelled"
        if not self.is_met:
            return (
                f"{words} and {self.given_up:,} were given up, so it cannot have "
                f"{self.terms.target}, and no row keeps the model's label unseen. To go on, label "
                f"at least {self.given_up - self._most_imperfect:,} of the given-up rows."
            )
        if self.given_up:
            words += f", {self.given_up:,} were given up and have no label,"
        if not self.unseen:
            return f"{words} and none keeps the model's label unseen."
        words += (
            f" and {self.unseen:,} keep the model's label; with {percent(self.terms.level)} "
            f"confidence at most {self.most_wrong:,} of those are wrong"
        )
        if self.terms.min_accuracy is None:
            bound = percent(self.terms.max_error or 0)
            return f"{words}, which is within {bound}. {self.terms.assumption}"
        promise = f"at least {percent(self.terms.min_accuracy)} of the file is right"
        return f"{words}, so {promise}. {self.terms.assumption}"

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
