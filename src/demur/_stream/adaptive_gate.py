"""A gate for any model's scores that keeps its bound on any stream."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import as_labels, check_outcomes, check_scores
from demur._core.spelling import is_missing
from demur._gate.scorer import REASONS, Referral
from demur._stream.adaptive import (
    AUDIT,
    MAX_ERROR,
    MAX_WAITING,
    AdaptivePolicy,
    Answer,
    adaptive_promise,
)

_REMEMBERED = 10_000  # rows whose labels were asked for, beside the audits that wait


@dataclass(frozen=True, eq=False)
class GateDecision:
    """For each row: its id, whether it is accepted or else why not, and whether it is audited."""

    id: Ints
    accepted: Mask
    audited: Mask
    why_referred: Labels


class AdaptiveGate:
    """Accept or refer rows by a score, and move the threshold as labels come.

    Nothing is assumed of the rows, the scores or the model. People must label the rows that are
    `audited`, and should label those referred. With probability `confidence_level`, at all times,

        wrong <= max_error * (accepted_ + closed_rows_) + allowance_ + unchecked,

    where the unchecked rows are the last accepted batch, and those accepted since the oldest audit
    that was then unanswered. The allowance is 178 rows by default, so it is most of the promise
    on a short stream. `save` and `load` keep a gate in mid-stream.

    Parameters
    ----------
    max_error : float
    audit : float
        The least share of accepted rows that are marked for a person to label.
    confidence_level : float
    random_state : int or RandomState, optional
        Decides the marks, which whoever makes the rows must not foresee. By default a secret.
    max_waiting : int
        While this many audits wait for a label, rows are referred as "labels overdue".

    Attributes
    ----------
    accepted_, closed_rows_ : int
        Rows accepted, and rows referred because too many errors had closed the gate.
    most_wrong_ : float
        At most this many accepted rows are wrong, with the same probability and at all times.
    allowance_ : float

    Examples
    --------
    >>> score = np.random.default_rng(0).random(1000)
    >>> gate = AdaptiveGate(max_error=0.05, random_state=0).fit(score, score > 0.3)
    >>> decision = gate.decide([0.1, 0.9])
    >>> decision.accepted
    array([False,  True])
    >>> gate.update(decision.id[:1], [False]).accepted_, round(gate.allowance_)
    (1, 178)
    """

    def __init__(
        self,
        max_error: float = MAX_ERROR,
        audit: float = AUDIT,
        confidence_level: float = 0.95,
        random_state: Any = None,
        *,
        max_waiting: int = MAX_WAITING,
    ) -> None:
        asked = max_error, audit, confidence_level, max_waiting
        self._policy = AdaptivePolicy.start(*asked, random_state)
        self._rows = 0
        # By id: a row's score, its chance of being asked for, whether it was accepted, and
        # whether it is wrong, or None.
        self._waiting: dict[int, list[Any]] = {}
        self._asked: dict[int, list[Any]] = {}

    def fit(self, score: ArrayLike, correct: ArrayLike) -> Self:
        """Give the threshold a head start, also for a new model. The balance stays as it is."""
        values, hits = check_outcomes(score, correct)
        self._policy.head_start(values, ~hits, self._rows)
        return self

    def decide(self, score: ArrayLike) -> GateDecision:
        """Decide the next rows. A higher score means more trust. Ids count from 1."""
        values: Floats = check_scores(np.atleast_1d(score) if np.isscalar(score) else score)
        admitted = self._policy.decide(values)
        ids = self._rows + 1 + np.arange(len(values))
        accepted = admitted.referral == Referral.NONE
        audited = admitted.audited
        self._rows += len(values)
        columns = (
            column[audited | ~accepted].tolist()
            for column in (ids, values, admitted.chance, accepted)
        )
        for name, value, chance, is_accepted in zip(*columns, strict=True):
            (self._waiting if is_accepted else self._asked)[name] = [
                value,
                chance,
                is_accepted,
                None,
            ]
        self._forget()
        return GateDecision(ids, accepted, audited, REASONS[admitted.referral])

    def update(self, ids: ArrayLike, correct: ArrayLike) -> Self:
        """Take in whether referred and audited rows were right, late and in any order.

        None gives an audit up, which counts as wrong. A second answer replaces the first.
        """
        answers = []
        passed_over = 0
        for name, outcome in self._checked(ids, correct).items():
            if name in self._waiting:
                self._asked[name] = self._waiting.pop(name)
            if row := self._asked.get(name):
                score, chance, accepted, was_wrong = row
                row[-1] = not outcome
                answers.append(
                    Answer(name, score, chance, accepted, was_wrong, row[-1], outcome is None)
                )
            passed_over += not row
        self._policy.learn(answers)
        self._forget()
        if passed_over:
            warnings.warn(
                f"{passed_over:,} labels are passed over: their rows were neither referred nor "
                f"audited, or are not among the last {_REMEMBERED:,} that were.",
                stacklevel=2,
            )
        return self

    def _checked(self, ids: ArrayLike, correct: ArrayLike) -> dict[int, bool | None]:
        names, outcomes = (np.atleast_1d(as_labels(given)) for given in (ids, correct))
        if names.ndim != 1 or names.shape != outcomes.shape:
            raise ValueError(
                f"There are {names.size} ids, but `correct` has shape {outcomes.shape}."
            )
        checked = {}
        for name, outcome in zip(names.tolist(), outcomes.tolist(), strict=True):
            if type(name) not in (int, float) or not 0 < name <= self._rows or name % 1:
                raise ValueError(f"The id {name!r} is unknown: no such row was decided.")
            if not is_missing(outcome) and outcome not in (True, False):
                raise ValueError(f"`correct` must be True, False or None, not {outcome!r}.")
            checked[int(name)] = None if is_missing(outcome) else bool(outcome)
        return checked

    def _forget(self) -> None:
        if len(self._asked) > 1.2 * _REMEMBERED:
            self._asked = dict(list(self._asked.items())[-_REMEMBERED:])

    @property
    def accepted_(self) -> int:
        return self._policy.balance.accepted

    @property
    def closed_rows_(self) -> int:
        return self._policy.balance.closed_rows

    @property
    def most_wrong_(self) -> float:
        return self._policy.balance.most_wrong

    @property
    def allowance_(self) -> float:
        return self._policy.balance.allowance

    def __str__(self) -> str:
        return adaptive_promise(self._policy.balance)
