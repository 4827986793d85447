"""The adaptive policy: a balance that keeps the bound and a threshold that spends it.

docs/proofs.md has the theorem.
"""

import math
import secrets
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from demur._core.arrays import Floats, Ints, Mask
from demur._core.options import check_count, check_fraction, check_share
from demur._gate.guarantees.base import percent
from demur._gate.scorer import Referral
from demur._stream.steering import Steering

# the balance opens at 6 / audit, and the gate closes at 4
_OPENING = 6
_RESERVE = 4
MAX_ERROR = 0.05
AUDIT = 0.1
MAX_WAITING = 300
_STRIDE = 20  # rows between moves of the threshold, however they are cut into batches
_RECENT_SCORES = 300
# The error that is aimed at, as a share of the bound, by the balance as a share of its opening.
_BALANCES = (0.0, 1.0, 2.0)
_AIMS = (0.4, 0.95, 1.15)


@dataclass
class Balance:
    max_error: float
    audit: float
    level: float
    max_waiting: int
    secret: str  # decides the coins
    accepted: int = 0
    closed_rows: int = 0
    charges: float = 0.0  # of the audits that were answered
    waiting: int = 0
    waiting_charges: float = 0.0

    @property
    def _tilt(self) -> float:
        return -math.log1p(-self.audit / _RESERVE)

    @property
    def opening(self) -> float:
        return _OPENING / self.audit

    @property
    def left(self) -> float:
        return self.opening + self.max_error * (self.accepted + self.closed_rows) - self.charges

    @property
    def is_closed(self) -> bool:
        return self.left <= _RESERVE

    @property
    def _margin(self) -> float:
        return -math.log1p(-self.level) / self._tilt

    @property
    def allowance(self) -> float:
        return self.opening + self._margin

    @property
    def most_wrong(self) -> float:
        return min(self.charges + self.waiting_charges + self._margin, self.accepted)

    def charge(self, chance: float) -> float:
        """Return how many wrong rows an audited error stands for."""
        return -math.log1p(-self.audit / _RESERVE / chance) / self._tilt

    def coin(self) -> float:
        """Return a uniform number for the next accepted row, which only the secret foretells."""
        digest = blake2b(b"%d" % self.accepted, digest_size=8, key=self.secret.encode()).digest()
        return int.from_bytes(digest, "little") / 2.0**64

    def admit(self, wanted: bool) -> tuple[Referral, float, float]:
        """Decide one row. Return why it is referred, its chance of being asked for, and its coin.

        A person is asked for its label if the coin is at most that chance.
        """
        left = self.left
        if left <= _RESERVE:
            self.closed_rows += 1
            return Referral.CLOSED, 1, 0
        if not wanted:
            return Referral.UNSURE, 1, 0
        if self.waiting >= self.max_waiting:
            return Referral.LABELS_OVERDUE, 1, 0
        chance = max(_RESERVE / left, self.audit)
        coin = self.coin()
        self.accepted += 1
        if coin <= chance:
            self.waiting += 1
            self.waiting_charges += self.charge(chance)
        return Referral.NONE, chance, coin

    def settle(self, chance: float, was_wrong: bool | None, is_wrong: bool) -> None:
        """Take in an audit's answer. `was_wrong` is None for the first one."""
        charge = self.charge(chance)
        if was_wrong is None:
            self.waiting -= 1
            self.waiting_charges = self.waiting_charges - charge if self.waiting else 0.0
        self.charges += charge * (is_wrong - bool(was_wrong))


class Admitted(NamedTuple):
    referral: Ints
    chance: Floats  # that a person was asked for the label
    coin: Floats

    @property
    def audited(self) -> Mask:
        return np.asarray((self.referral == Referral.NONE) & (self.coin <= self.chance))


class Answer(NamedTuple):
    """A label for a row that a person was asked for."""

    number: int
    score: float
    chance: float
    accepted: bool
    was_wrong: bool | None  # by its earlier label, if it had one
    is_wrong: bool
    given_up: bool


@dataclass
class AdaptivePolicy:
    balance: Balance
    steering: Steering = field(default_factory=Steering)
    recent: Floats = field(default_factory=partial(np.empty, 0))
    threshold: float = math.nan  # which no score reaches
    rows: int = 0  # since the steering last started afresh

    @classmethod
    def start(
        cls, max_error: float, audit: float, level: float, max_waiting: int, random_state: Any
    ) -> "AdaptivePolicy":
        draw = (
            secrets.token_bytes if random_state is None else check_random_state(random_state).bytes
        )
        return cls(
            Balance(
                check_fraction("max_error", max_error),
                check_share("audit", audit),
                check_fraction("confidence_level", level),
                check_count("max_waiting", max_waiting),
                draw(16).hex(),
            )
        )

    def draft(self) -> "AdaptivePolicy":
        return replace(self, balance=replace(self.balance))

    def head_start(self, score: Floats, wrong: Mask, rows_before: int) -> None:
        """Steer by another model's labelled rows from now on. The balance stays."""
        self.steering = Steering.starting_from(score, wrong, rows_before)
        self.recent = self.steering.labelled[-_RECENT_SCORES:, 1]
        self.rows = 0

    def decide(self, score: Floats) -> Admitted:
        balance = self.balance
        done = 0
        rows = list[tuple[Referral, float, float]]()
        while done < len(score):
            if self.rows % _STRIDE == 0:
                aim = float(np.interp(balance.left / balance.opening, _BALANCES, _AIMS))
                self.threshold = self.steering.threshold(self.recent, aim * balance.max_error)
            part = score[done : done + _STRIDE - self.rows % _STRIDE]
            rows += map(balance.admit, (part >= self.threshold).tolist())
            self.recent = np.concatenate([self.recent, part])[-_RECENT_SCORES:]
            self.rows = self.rows + len(part)
            done = done + len(part)
        referral, chance, coin = np.array(rows, dtype=float).reshape(-1, 3).T
        return Admitted(referral.astype(int), chance, coin)

    def learn(self, answers: list[Answer]) -> None:
        for answer in sorted(answers, key=lambda answer: answer.number):
            if answer.accepted:
                self.balance.settle(answer.chance, answer.was_wrong, answer.is_wrong)
        if told := [(a.number, a.score, a.chance, a.is_wrong) for a in answers if not a.given_up]:
            self.steering = self.steering.learning(*np.array(told, dtype=float).T)


def adaptive_promise(balance: Balance) -> str:
    return (
        f"With {percent(balance.level)} confidence, whatever the rows, the wrong ones among those "
        f"accepted number at most {percent(balance.max_error)} of the rows that were accepted or "
        f"came while the gate was closed, plus an allowance of {balance.allowance:,.0f} rows, plus "
        "the rows accepted while their audits were still waiting."
    )
