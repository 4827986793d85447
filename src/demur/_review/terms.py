"""What a review promises. Each promise allows so many of some rows to stay unseen."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from demur._core.options import both_spellings, check_count, check_fraction
from demur._core.seeds import secret_from
from demur._gate.guarantees.base import percent
from demur._review.plan import Budget

MAX_ERROR = 0.02
Misses = dict[tuple[str, ...], float]  # the share that may be missed, of each class or set of them


class Promise(Protocol):
    """A bound on *faults*: the wrong rows, or the rows of `classes` that the model missed."""

    @property
    def rate(self) -> float:
        """The share of rows that it lets be faults."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def in_words(self) -> str:
        """The promise in words, to follow "for"."""

    def budget(self, n_rows: int, n_given_up: int, n_of_class: int) -> Budget:
        """Return the faults that may stay unseen, with `n_of_class` known rows of `classes`."""

    def conclusion(self, most: int) -> str:
        """Say what follows if at most so many faults are unseen."""


@dataclass(frozen=True)
class AccuracyPromise:
    accuracy: float
    classes = ()

    @property
    def rate(self) -> float:
        return round(1 - self.accuracy, 12)

    @property
    def in_words(self) -> str:
        return f"at least {percent(self.accuracy)} of the finished file right"

    def budget(self, n_rows: int, n_given_up: int, n_of_class: int) -> Budget:
        """Take off the given-up rows, which the finished file does not have right."""
        return Budget(math.floor((1 - self.accuracy) * n_rows + 1e-9) - n_given_up)

    def conclusion(self, most: int) -> str:
        return (
            f"at most {most:,} of those are wrong, so at least {percent(self.accuracy)} of the "
            "file is right"
        )


@dataclass(frozen=True)
class ErrorPromise:
    rate: float
    classes = ()

    @property
    def in_words(self) -> str:
        return f"at most {percent(self.rate)} wrong among the rows that nobody saw"

    def budget(self, n_rows: int, n_given_up: int, n_of_class: int) -> Budget:
        return Budget(0, per_unseen=self.rate)

    def conclusion(self, most: int) -> str:
        return f"at most {most:,} of those are wrong, which is within {percent(self.rate)}"


@dataclass(frozen=True)
class MissPromise:
    rate: float
    classes: tuple[str, ...]

    @property
    def _whom(self) -> str:
        return " or ".join(map(repr, self.classes))

    @property
    def in_words(self) -> str:
        return f"at most {percent(self.rate)} of the rows of {self._whom} missed"

    def budget(self, n_rows: int, n_given_up: int, n_of_class: int) -> Budget:
        """Allow K m / (1 - m) misses beside K known rows, which is the rate m of them all.

        A row that was given up may be one more that the finished file lacks.
        """
        odds = self.rate / (1 - self.rate)
        return Budget(odds * n_of_class - n_given_up, per_find=odds)

    def conclusion(self, most: int) -> str:
        return (
            f"at most {most:,} of those are {self._whom} under another label, so the file misses "
            f"at most {percent(self.rate)} of such rows"
        )


@dataclass(frozen=True)
class Terms:
    max_error: float | None
    min_accuracy: float | None
    level: float
    secret: str = field(repr=False)  # decides the coins
    agree: int = 1  # the people who must give a row the same label
    max_miss: Misses = field(default_factory=dict)
    by_segment: bool = False  # each promise holds in each segment

    @classmethod
    def of(
        cls,
        max_error: float | None,
        min_accuracy: float | None,
        level: float,
        random_state: Any,
        agree: int = 1,
        max_miss: Misses | None = None,
        by_segment: bool = False,
    ) -> "Terms":
        if max_error is not None and min_accuracy is not None:
            raise ValueError(
                f"A review keeps one promise on all errors: give {both_spellings('max_error')} or "
                f"{both_spellings('min_accuracy')}, and not both."
            )
        if max_error is None and min_accuracy is None and not max_miss:
            max_error = MAX_ERROR
        return cls(
            max_error=_fraction_or_none("max_error", max_error),
            min_accuracy=_fraction_or_none("min_accuracy", min_accuracy),
            level=check_fraction("confidence_level", level),
            secret=secret_from(random_state),
            agree=check_count("agree", agree),
            max_miss=max_miss or {},
            by_segment=by_segment,
        )

    @property
    def promises(self) -> list[Promise]:
        """The list of promises. That on all errors comes first, if there is one."""
        promises: list[Promise] = []
        if self.min_accuracy:
            promises.append(AccuracyPromise(self.min_accuracy))
        if self.max_error:
            promises.append(ErrorPromise(self.max_error))
        return promises + [MissPromise(rate, classes) for classes, rate in self.max_miss.items()]

    @property
    def missed_classes(self) -> list[str]:
        return list(dict.fromkeys(name for classes in self.max_miss for name in classes))

    @property
    def level_of_each(self) -> float:
        """The confidence of each promise. They share the chance of being false."""
        n_promises = len(self.promises)
        return self.level if n_promises == 1 else 1 - (1 - self.level) / n_promises

    @property
    def allowed_error(self) -> float:
        return min(promise.rate for promise in self.promises)

    def with_agree(self, agree: int) -> "Terms":
        """Return the terms of a running review that asks more people for each row."""
        if check_count("agree", agree) < self.agree:
            raise ValueError(
                f"This review settles a row by {self.agree} people who agree, and its promise "
                "rests on that. It can ask for more, and not for fewer."
            )
        return replace(self, agree=agree)

    @property
    def assumption(self) -> str:
        if self.agree == 1:
            return "The right label is what one of the reviewers would say, unchecked by another."
        return f"The right label is the one that {self.agree} of the reviewers would agree on."

    @property
    def in_words(self) -> str:
        targets = " and ".join(promise.in_words for promise in self.promises)
        return f"{targets}, in each segment" if self.by_segment else targets


def _fraction_or_none(name: str, value: float | None) -> float | None:
    return None if value is None else check_fraction(name, value)
