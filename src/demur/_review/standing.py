"""What a review promises, and how far it has come, as facts and in words."""

import math
import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from demur._core.arrays import Floats
from demur._core.options import both_spellings, check_fraction
from demur._gate.guarantees.base import percent
from demur._review.plan import Budget

MAX_ERROR = 0.02
_FUTILE = 0.95  # of the rows


@dataclass(frozen=True)
class Terms:
    max_error: float | None
    min_accuracy: float | None
    level: float
    secret: str = field(repr=False)  # decides the coins

    @classmethod
    def of(
        cls, max_error: float | None, min_accuracy: float | None, level: float, random_state: Any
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
            max_error, min_accuracy, check_fraction("confidence_level", level), draw(16).hex()
        )

    def budget(self, n_rows: int, n_given_up: int) -> Budget:
        """A row that was given up has no label, so the finished file does not have it right."""
        if self.min_accuracy is None:
            return Budget(0, self.max_error or 0)
        return Budget(math.floor((1 - self.min_accuracy) * n_rows + 1e-9) - n_given_up, 0)

    @property
    def target(self) -> str:
        if self.min_accuracy is None:
            return f"at most {percent(self.max_error or 0)} wrong among the rows that nobody saw"
        return f"at least {percent(self.min_accuracy)} of the finished file right"


@dataclass(frozen=True)
class Standing:
    terms: Terms
    rows: int
    stakes: Floats = field(default_factory=partial(np.empty, 0))  # of each round
    later_labels: float = 0.0  # that were expected after the last round, when it was drawn
    waiting: int = 0
    labelled: int = 0
    given_up: int = 0
    most_wrong: int | None = None  # among the unseen rows, once it is done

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
    def labels_left(self) -> int:
        return 0 if self.is_done else self.waiting + min(round(self.later_labels), self.unseen)

    @property
    def is_futile(self) -> bool:
        """The pilot's labels tell. Before them, all is guessed."""
        in_all = self.labelled + self.given_up + self.labels_left
        return len(self.stakes) > 1 and not self.is_done and in_all >= _FUTILE * self.rows

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "max_error": self.terms.max_error,
            "min_accuracy": self.terms.min_accuracy,
            "level": self.terms.level,
            "rows": self.rows,
            "labelled": self.labelled,
            "given_up": self.given_up,
            "waiting": self.waiting,
            "labels_left": self.labels_left,
            "round": len(self.stakes),
            "done": self.is_done,
            "met": self.is_met,
            "accepted": self.unseen if self.is_done else 0,
            "most_wrong": self.most_wrong,
            "statement": str(self),
        }

    def __str__(self) -> str:
        return self._certificate() if self.is_done else self._progress()

    def _progress(self) -> str:
        guess = ", by a first guess" if len(self.stakes) == 1 else ""
        words = (
            f"The review of {self.rows:,} rows is not done, and certifies nothing yet. "
            f"{self.labelled:,} are labelled and {self.waiting:,} wait. It expects to need about "
            f"{self.labels_left:,} more labels{guess}."
        )
        return f"{words} {self.futility}" if self.is_futile else words

    @property
    def futility(self) -> str:
        return (
            f"For {self.terms.target}, this model will save few labels or none. That would take a "
            "better model, a looser promise or a larger file."
        )

    def _certificate(self) -> str:
        most = self.most_wrong or 0
        words = f"Of {self.rows:,} rows, {self.labelled:,} were labelled"
        if self.given_up:
            words += f", {self.given_up:,} were given up and have no label,"
        if not self.unseen:
            words += " and none keeps the model's label unseen"
            return (
                f"{words}." if self.is_met else f"{words}, so it cannot have {self.terms.target}."
            )
        words += (
            f" and {self.unseen:,} keep the model's label; with {percent(self.terms.level)} "
            f"confidence at most {most:,} of those are wrong"
        )
        if self.terms.min_accuracy is None:
            return f"{words}, which is within {percent(self.terms.max_error or 0)}."
        return f"{words}, so at least {percent(self.terms.min_accuracy)} of the file is right."
