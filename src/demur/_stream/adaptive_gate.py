"""A gate for any model's scores that keeps its bound on any stream."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import as_labels, check_outcomes, check_scores
from demur._core.frames import index_of, paired
from demur._core.notes import warn
from demur._core.spelling import is_missing
from demur._gate.risk import Cues
from demur._gate.scorer import REASONS
from demur._stream.adaptive import (
    AUDIT,
    HELD,
    MAX_ERROR,
    MAX_WAITING,
    AdaptivePolicy,
    Admitted,
    Feedback,
    adaptive_promise,
)

# Audits that wait, and accepted rows that have a label or were not marked. Then the others.
_KINDS = ("waiting", "labelled", "unmarked", "referred", "held")
_REMEMBERED = 10_000  # rows of each kind, but for audits that wait


@dataclass(frozen=True, eq=False)
class GateDecision:
    """For each row: its id, whether it is accepted or else why not, and whether it is audited."""

    id: Ints
    accepted: Mask
    audited: Mask
    why_referred: Labels


class AdaptiveGate:
    """Accept or refer rows by a risk that is learnt from their scores and classes as labels come.

    Nothing is assumed of the rows, the scores or the model. People must label the rows that are
    `audited`, and should label those referred. With probability `confidence_level`, at all times,

        wrong <= max_error * (accepted_ + closed_rows_) + whole_allowance_.

    That allowance is 746 rows by default, so it is most of the promise on a short stream.
    `save` and `load` keep a gate in mid-stream.

    Parameters
    ----------
    max_error : float
    audit : float
        The least share of accepted rows that are marked for a person to label.
    confidence_level : float
    random_state : int or RandomState, optional
        Decides the marks, which whoever makes the rows must not foresee. By default a secret.
    max_waiting : int
        While this many audits wait for a label, rows are held as "labels overdue". So they are
        once max_waiting / audit rows were referred and no label has come.

    Attributes
    ----------
    accepted_, closed_rows_ : int
        Rows accepted, and rows referred because too many errors had closed the gate.
    most_wrong_ : float
        At most this many accepted rows are wrong, with the same probability and at all times.
    allowance_, whole_allowance_ : float
        The first is what is left of the second while no audit waits: 178 rows by default.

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
        self._held_rows = 0
        # By kind and then by id: the first six fields of the Feedback that a label would make.
        self._remembered: dict[str, dict[int, list[Any]]] = {kind: {} for kind in _KINDS}
        self._forgotten_up_to = 0  # the last id of a forgotten row that was labelled and accepted

    def fit(self, score: ArrayLike, correct: ArrayLike, label: ArrayLike | None = None) -> Self:
        """Give the gate a head start, also for a new model. The balance stays as it is.

        `label` is what the model said of each row, from which it learns which classes are risky.
        """
        values, hits = check_outcomes(score, correct)
        cues = _cues(values, paired(label, index_of(score), "label"))
        self._policy.head_start(cues, ~hits, self._rows - self._held_rows)
        return self

    def decide(self, score: ArrayLike, label: ArrayLike | None = None) -> GateDecision:
        """Decide the next rows. A higher score means more trust. Ids count from 1.

        Rows that are held, as "labels overdue", may be given again once labels have come.
        """
        values: Floats = check_scores(np.atleast_1d(score) if np.isscalar(score) else score)
        cues = _cues(values, paired(label, index_of(score), "label"))
        admitted = self._policy.decide(cues)
        ids = self._rows + 1 + np.arange(len(values))
        self._remember(ids, cues, admitted)
        self._rows += len(values)
        self._held_rows += int((admitted.referral == HELD).sum())
        return GateDecision(ids, admitted.accepted, admitted.audited, REASONS[admitted.referral])

    def _remember(self, ids: Ints, cues: Cues, admitted: Admitted) -> None:
        is_held = admitted.referral == HELD
        # A held row takes no time, or a file that comes ten times would age what was learnt.
        last_place = self._rows - self._held_rows + int((~is_held).sum())
        places = np.where(is_held, last_place + ids / (ids + 1) / 4, ids - self._held_rows)
        kinds = np.select(
            [is_held, admitted.audited, admitted.accepted],
            ["held", "waiting", "unmarked"],
            "referred",
        )
        for kind in set(kinds.tolist()):
            rows = np.flatnonzero(kinds == kind)[0 if kind == "waiting" else -_REMEMBERED :]
            columns = (ids, places, cues.score, cues.keys, admitted.chance, admitted.accepted)
            for name, place, score, keys, chance, accepted in zip(
                *(column[rows].tolist() for column in columns), strict=True
            ):
                asked = None if kind == "unmarked" else chance
                self._remembered[kind][name] = [place, score, keys, asked, accepted, None]
        self._forget()

    def update(self, ids: ArrayLike, correct: ArrayLike) -> Self:
        """Take in whether rows were right, late and in any order.

        None gives an audit up, which counts as wrong. A second answer replaces the first.
        """
        outcomes = self._checked(ids, correct)
        kinds = {
            name: kind for name in outcomes for kind in _KINDS if name in self._remembered[kind]
        }
        forgotten = [name for name in outcomes if name not in kinds]
        for name in forgotten:
            if name <= self._forgotten_up_to and not outcomes[name]:
                raise ValueError(
                    f"The row {name} is too long ago for the gate to know whether this label "
                    "corrects an audit, which the bound must count. No label was recorded. Leave "
                    "it out if it is the row's first. A Monitor keeps every row."
                )
        self._policy.learn(
            [self._take_feedback(name, kinds[name], outcomes[name]) for name in kinds]
        )
        self._forget()
        if forgotten:
            warn(
                f"{len(forgotten):,} labels are passed over: their rows are not among the last "
                f"{_REMEMBERED:,} that were accepted, referred or held.",
                stacklevel=2,
            )
        return self

    def _take_feedback(self, name: int, kind: str, correct: bool | None) -> Feedback:
        row = self._remembered[kind][name]
        label = Feedback._make([*row, not correct, correct is None])
        row[-1] = label.is_wrong
        if kind in ("waiting", "unmarked"):
            self._remembered["labelled"][name] = self._remembered[kind].pop(name)
        return label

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
        for kind, rows in self._remembered.items():
            if kind == "waiting" or len(rows) <= 1.2 * _REMEMBERED:
                continue
            old = list(islice(rows, len(rows) - _REMEMBERED))
            for name in old:
                del rows[name]
            if kind == "labelled":
                self._forgotten_up_to = max(self._forgotten_up_to, *old)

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

    @property
    def whole_allowance_(self) -> float:
        return self._policy.balance.whole_allowance

    def __str__(self) -> str:
        return adaptive_promise(self._policy.balance)


def _cues(score: Floats, label: ArrayLike | None) -> Cues:
    if label is None:
        return Cues.of(score)
    labels = np.atleast_1d(as_labels(label))
    if labels.shape != score.shape:
        raise ValueError(f"There are {len(score)} scores, but `label` has shape {labels.shape}.")
    return Cues.of(score, labels)
