"""The account that keeps a bound on any stream. docs/proofs.md has the theorem."""

import math
from dataclasses import dataclass
from hashlib import blake2b

from demur._gate.scorer import Referral

_OPENING, _RESERVE = 6, 4  # the balance opens at 6 / audit, and the gate closes at 4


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
        if (left := self.left) <= _RESERVE:
            self.closed_rows += 1
            return Referral.CLOSED, 1, 0
        if not wanted:
            return Referral.UNSURE, 1, 0
        if self.waiting >= self.max_waiting:
            return Referral.LABELS_OVERDUE, 1, 0
        chance, coin = max(_RESERVE / left, self.audit), self.coin()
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
