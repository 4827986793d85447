"""The adaptive policy: a balance that keeps the bound and a threshold that spends it.

docs/proofs.md has the theorem.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._core.options import check_count, check_fraction, check_share
from demur._core.seeds import secret_from
from demur._gate.guarantees.base import percent
from demur._gate.risk import Cues
from demur._gate.scorer import Referral
from demur._stream.steering import RiskModel, Steering

# the balance opens at 6 / audit, and the gate closes at 4
_OPENING = 6
_RESERVE = 4
HELD = Referral.LABELS_OVERDUE
MAX_ERROR = 0.05
AUDIT = 0.1
MAX_WAITING = 50
_STRIDE = 20  # rows between moves of the threshold, however they are cut into batches
_RECENT_SCORES = 300
_RECENT_RISKS = 1000
_COIN_TOSS = 0.5  # a row that is likelier wrong than right is never worth accepting
# The share of accepted rows that is audited is about 6 / (20 + credit), up to a quarter.
_AUDITED_ERRORS = 6
_AUDIT_CUSHION = 20
_MOST_IN_DEBT = 0.25
# The error that is aimed at, as a share of the bound, by the credit in its standard errors.
_CREDITS = (-1.0, 0.0, 1.0, 3.0)
_SHARES = (0.4, 0.6, 0.9, 1.1)
_LEAST_STANDARD_ERROR = 40
_SOUND = 0.9


@dataclass
class Balance:
    """The errors that the gate may still make, which is all that its theorem rests on.

    left = opening + max_error * (accepted + closed_rows) - charges. Each audited error is charged
    for the unaudited ones that it stands for, and the gate closes when little is left.
    """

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
    estimated_errors: float = 0.0  # each audited error stands for 1 / chance
    last_limit: int = 0  # `max_waiting` as it was when a row was last accepted
    known_right: int = 0  # accepted rows whose label says so, whether or not they were audited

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
    def credit(self) -> float:
        """The room under the plain bound: with no opening, and nothing for closed rows."""
        return self.max_error * self.accepted - self.estimated_errors

    @property
    def chance(self) -> float:
        """The probability that the next accepted row is audited."""
        in_debt = min(_AUDITED_ERRORS / max(_AUDIT_CUSHION + self.credit, 1), _MOST_IN_DEBT)
        return max(_RESERVE / max(self.left, _RESERVE), in_debt, self.audit)

    @property
    def is_closed(self) -> bool:
        return self.left <= _RESERVE

    @property
    def rows_to_open(self) -> int:
        return math.floor((_RESERVE - self.left) / self.max_error) + 1

    @property
    def _margin(self) -> float:
        return -math.log1p(-self.level) / self._tilt

    @property
    def allowance(self) -> float:
        return self.opening + self._margin

    @property
    def whole_allowance(self) -> float:
        """The allowance, plus the wrong rows that the audits which may wait could stand for."""
        return self.allowance + max(self.max_waiting, self.last_limit) * self.charge(self.audit)

    @property
    def most_wrong(self) -> float:
        by_audits = self.charges + self.waiting_charges + self._margin
        return min(by_audits, self.accepted - self.known_right)

    def charge(self, chance: float) -> float:
        """Return how many wrong rows an audited error stands for."""
        return -math.log1p(-self.audit / _RESERVE / chance) / self._tilt

    def coin(self) -> float:
        """Return a uniform number for the next accepted row, which only the secret foretells."""
        digest = blake2b(b"%d" % self.accepted, digest_size=8, key=self.secret.encode()).digest()
        return int.from_bytes(digest, "little") / 2.0**64

    def admit(self, wanted: bool) -> tuple[int, float, float]:
        """Decide one row. Return why it is referred, its chance of being asked for, and its coin.

        A person is asked for its label if the coin is at most that chance.
        """
        if self.is_closed:
            self.closed_rows += 1
            return Referral.CLOSED, 1, 0
        if not wanted:
            return Referral.UNSURE, 1, 0
        chance = self.chance
        coin = self.coin()
        self.accepted += 1
        self.last_limit = self.max_waiting
        if coin <= chance:
            self.waiting += 1
            self.waiting_charges += self.charge(chance)
        return Referral.NONE, chance, coin

    def charge_audit(self, chance: float, was_wrong: bool | None, is_wrong: bool | None) -> None:
        """Take in an audit's label, in place of its earlier one. None is no label."""
        charge = self.charge(chance)
        more_waiting = (is_wrong is None) - (was_wrong is None)
        more_wrong = bool(is_wrong) - bool(was_wrong)
        self.waiting += more_waiting
        self.waiting_charges = self.waiting_charges + more_waiting * charge if self.waiting else 0.0
        self.charges += more_wrong * charge
        self.estimated_errors += more_wrong / chance


class Admitted(NamedTuple):
    referral: Ints
    chance: Floats  # that a person was asked for the label
    coin: Floats

    @property
    def audited(self) -> Mask:
        return np.asarray(self.accepted & (self.coin <= self.chance))

    @property
    def accepted(self) -> Mask:
        return np.asarray(self.referral == Referral.NONE)

    @property
    def chance_if_asked(self) -> Floats:
        return np.where(self.accepted & ~self.audited, np.nan, self.chance)


class Feedback(NamedTuple):
    """A label for a row that the gate has decided or holds."""

    number: float  # its place in the stream
    score: float
    keys: Sequence[int]
    chance: float | None  # that a person was asked for it, if one was
    accepted: bool
    was_wrong: bool | None  # by its earlier label, if it had one
    is_wrong: bool | None  # None if its label is taken back
    given_up: bool


@dataclass
class AdaptivePolicy:
    """A threshold on a learnt risk says which rows are wanted, and the balance admits them."""

    balance: Balance
    steering: Steering = field(default_factory=Steering)
    model: RiskModel | None = None  # it is fitted again at the first stride after new labels
    has_news: bool = False
    recent: Floats = field(default_factory=partial(np.empty, 0))  # the risks of the latest rows
    threshold: float = math.nan  # the highest risk that is accepted
    rows: int = 0  # since the steering last started afresh
    unheard: int = 0  # rows that were referred as unsure since the last label

    @classmethod
    def start(
        cls, max_error: float, audit: float, level: float, max_waiting: int, random_state: Any
    ) -> "AdaptivePolicy":
        return cls(
            Balance(
                check_fraction("max_error", max_error),
                check_share("audit", audit),
                check_fraction("confidence_level", level),
                check_count("max_waiting", max_waiting),
                secret_from(random_state),
            )
        )

    def draft(self) -> "AdaptivePolicy":
        """Return a copy to change, so that a failed transaction leaves this one as it was."""
        return replace(self, balance=replace(self.balance))

    def head_start(self, cues: Cues, wrong: Mask, rows_before: int) -> None:
        """Steer by another model's labelled rows from now on. The balance stays."""
        self.steering = Steering.starting_from(cues, wrong, rows_before)
        self.model = self.steering.fitted()
        self.has_news = False
        self.recent = (
            self.model.risks(self.steering.cues)[-_RECENT_SCORES:] if self.model else np.empty(0)
        )
        self.rows = 0
        self.unheard = 0

    @property
    def is_holding(self) -> bool:
        """Whether labels are overdue. Referrals count too, lest one bad night spoil the next."""
        balance = self.balance
        has_referred_enough = self.unheard * balance.audit >= balance.max_waiting
        return balance.waiting >= balance.max_waiting or has_referred_enough

    def await_at_most(self, n_referrals: int) -> None:
        """Stop waiting for the labels of referred rows that were pruned. So many are left."""
        self.unheard = min(self.unheard, n_referrals)

    def decide(self, cues: Cues) -> Admitted:
        """Decide rows in order. Once labels are overdue, hold the rest for them to steer."""
        n_rows = len(cues.score)
        rows: list[tuple[int, float, float]] = []
        while len(rows) < n_rows and not self.is_holding:
            if self.rows % _STRIDE == 0:
                self._steer()
            start = len(rows)
            part = cues.take(slice(start, start + _STRIDE - self.rows % _STRIDE))
            risks = self.model.risks(part) if self.model else np.full(len(part.score), np.nan)
            for wanted in (risks <= self.threshold).tolist():
                if not self.is_holding:
                    rows.append(self.balance.admit(wanted))
                    self.unheard += rows[-1][0] == Referral.UNSURE
            risks = risks[: len(rows) - start]
            self.recent = np.concatenate([self.recent, risks[risks == risks]])[-_RECENT_RISKS:]
            self.rows += len(risks)
        held = np.tile([HELD, 1.0, 0.0], (n_rows - len(rows), 1))
        referral, chance, coin = np.vstack([np.reshape(rows, (-1, 3)), held]).T
        return Admitted(referral.astype(int), chance, coin)

    def _steer(self) -> None:
        if self.has_news:
            self.model = self.steering.fitted()
            self.has_news = False
        self.threshold = highest_risk(self.recent, self.aim)

    @property
    def expected_error(self) -> float | None:
        """The mean risk of the latest rows, accepted or not."""
        return float(self.recent[-_RECENT_SCORES:].mean()) if len(self.recent) else None

    @property
    def share_wanted(self) -> float:
        """The share of the latest rows that today's threshold would accept."""
        latest = self.recent[-_RECENT_SCORES:]
        return float((latest <= self.threshold).mean()) if len(latest) else 0.0

    @property
    def aim(self) -> float:
        """The error among accepted rows that the gate steers for, as in docs/methods.md."""
        balance = self.balance
        bound = balance.max_error
        variance = max(balance.estimated_errors / balance.audit, _LEAST_STANDARD_ERROR**2)
        aim = bound * float(np.interp(balance.credit / math.sqrt(variance), _CREDITS, _SHARES))
        # A sound model repays a debt only by being accepted.
        error = self.expected_error
        return max(aim, error) if error is not None and error < _SOUND * bound else aim

    def learn(self, feedback: list[Feedback]) -> None:
        """Charge the balance for the audits among these labels, and steer by them from now on."""
        balance = self.balance
        if feedback:
            self.unheard = 0
        for label in sorted(feedback, key=lambda label: label.number):
            if label.accepted:
                balance.known_right += (label.is_wrong is False) - (label.was_wrong is False)
            if label.accepted and label.chance:
                balance.charge_audit(label.chance, label.was_wrong, label.is_wrong)
        told = [a for a in feedback if a.chance and a.is_wrong is not None and not a.given_up]
        if told:
            number, score, keys, chance, _, _, wrong, _ = map(np.array, zip(*told, strict=True))
            self.steering = self.steering.learning(number, Cues(score, keys), chance, wrong)
            self.has_news = True


def highest_risk(recent: Floats, aim: float) -> float:
    """Return the cut under which the recent risks average no more than the aim."""
    risks = np.sort(recent)
    means = np.cumsum(risks) / np.arange(1, len(risks) + 1)
    ends_ties = np.r_[risks[1:] != risks[:-1], True][: len(risks)]
    passing = np.flatnonzero(ends_ties & (means <= aim * (1 + 1e-9)))
    if len(passing) and passing[-1] == len(risks) - 1:
        return min(max(2 * float(risks[-1]), aim), _COIN_TOSS)
    return min(max(float(risks[passing[-1]]) if len(passing) else 0, aim), _COIN_TOSS)


def adaptive_promise(balance: Balance) -> str:
    return (
        f"With {percent(balance.level)} confidence, whatever the rows, the wrong ones among those "
        f"accepted number at most {percent(balance.max_error)} of the rows that were accepted or "
        f"came while the gate was closed, plus an allowance of {balance.whole_allowance:,.0f} "
        "rows, which includes those whose audits still wait."
    )
