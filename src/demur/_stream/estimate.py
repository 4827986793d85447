"""The error among a stream's accepted rows, as its audits measure it. It guarantees nothing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.intervals import lower_end, upper_end
from demur._gate.guarantees.base import percent

_MORE_AUDITS = np.geomspace(1, 1e5, 500)  # the multiples of today's audits that are tried
_MOST_AUDITS = 100_000  # that are worth naming


@dataclass(frozen=True)
class ErrorEstimate:
    """Sums over audits. Each has the weight 1 / its chance, for the rows that it stands for.

    An audit is *unknown* if it was given up, or is not settled though later ones are.
    People give up on hard rows, which are often the wrong ones. So the interval's upper end counts
    unknown audits as wrong, and its lower end counts them as right.
    """

    n_answered: int
    n_unknown: int
    weight: float  # of both kinds
    squared_weight: float
    wrong_weight: float
    unknown_weight: float

    @property
    def _effective_size(self) -> float:
        """How many audits of equal weight would tell as much."""
        return self.weight**2 / self.squared_weight

    @property
    def share_wrong(self) -> float:
        """The weighted share of wrong rows among the answered audits."""
        return self.wrong_weight / (self.weight - self.unknown_weight) if self.n_answered else 0.0

    @property
    def worst_share(self) -> float:
        return min((self.wrong_weight + self.unknown_weight) / self.weight, 1)

    @property
    def low(self) -> float:
        return lower_end(self.wrong_weight / self.weight, self._effective_size)

    @property
    def high(self) -> float:
        return float(upper_end(self.worst_share, self._effective_size))

    def audits_to_show(self, bound: float) -> int | None:
        """Return how many more audits like these would bring `high` under the bound, if any."""
        is_enough = upper_end(self.worst_share, self._effective_size * _MORE_AUDITS) <= bound
        if not is_enough.any():
            return None
        n_audits = self.n_answered + self.n_unknown
        n_more = math.ceil(n_audits * (float(_MORE_AUDITS[is_enough.argmax()]) - 1))
        return n_more if n_more <= _MOST_AUDITS else None

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "estimate": self.share_wrong,
            "low": self.low,
            "high": self.high,
            "audits": self.n_answered,
            "unknown": self.n_unknown,
        }

    def in_words(self, bound: float | None) -> str:
        interval = f"{self.low:.1%} to {self.high:.1%}"
        target = f", against a target of {percent(bound)}" if bound else ""
        if not self.n_unknown:
            return (
                f"About {self.share_wrong:.1%} of accepted rows are wrong ({interval}, by "
                f"{self.n_answered:,} audits){target}."
            )
        return (
            f"Of accepted rows, {interval} are wrong{target}. That is by {self.n_answered:,} "
            f"answered audits, and {self.n_unknown:,} that may be wrong, since they were given up, "
            "passed over or not settled."
        )
