"""What is asked of the gate, from Python and from the command line alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from demur._core.arrays import Labels
from demur._core.checks import check_fraction, encode_labels, listed
from demur._gate.guarantees import GUARANTEES
from demur._gate.guarantees.base import Guarantee
from demur._gate.scorer import Scorer


@dataclass(frozen=True)
class GateSpec:
    max_error: float | None = 0.02
    level: float = 0.95
    by_class: bool = False
    max_miss: Any = field(default_factory=dict)  # once checked, a rate for each bounded class
    min_confidence: float | str = "auto"
    coverage: float = 0.95
    tolerate: int = 0
    max_referred: float | None = None
    earned: float | None = None  # the bound on errors that `max_referred` was found to earn

    def checked(self, classes: Labels) -> "GateSpec":
        misses, tolerate, floor = (
            _checked_misses(self.max_miss, classes),
            self.tolerate,
            self.min_confidence,
        )
        if self.max_referred is not None:
            if self.max_error is not None or misses or self.by_class or tolerate:
                raise ValueError(
                    "max_referred stands alone, and the bound on errors is its answer. Give "
                    "max_error=None, and no max_miss, by_class or tolerate."
                )
            floor = 0.0 if isinstance(floor, str) and floor == "auto" else floor
        elif self.max_error is None and not misses:
            raise ValueError(
                "There is no bound to certify: give max_error, max_miss or max_referred."
            )
        if not isinstance(tolerate, int | np.integer) or tolerate not in (0, 1):
            raise ValueError(
                f"tolerate must be 0 or 1, not {tolerate!r}: one corrupt view per row is the most "
                "that can be certified."
            )
        if self.by_class not in (True, False, None):
            raise ValueError(f"by_class must be True or False, not {self.by_class!r}.")
        if self.max_error is None and (self.by_class or tolerate):
            raise ValueError(f"{'by_class' if self.by_class else 'tolerate'} needs max_error.")
        by_hand = isinstance(floor, Real) and 0 <= float(floor) < 1
        if not by_hand and not (isinstance(floor, str) and floor == "auto"):
            raise ValueError(
                f'min_confidence must be "auto", or a number from 0 to below 1, not {floor!r}.'
            )
        return GateSpec(
            None if self.max_error is None else check_fraction("max_error", self.max_error),
            check_fraction("confidence_level", self.level),
            bool(self.by_class),
            misses,
            float(floor) if by_hand else "auto",
            check_fraction("coverage", self.coverage),
            int(tolerate),
            None
            if self.max_referred is None
            else check_fraction("max_referred", self.max_referred),
        )

    @property
    def guarantees(self) -> list[Guarantee]:
        """What is promised. These share one confidence level equally."""
        return [guarantee for kind in GUARANTEES for guarantee in kind.asked_by(self)]

    @property
    def strictest_rate(self) -> float:
        return min(guarantee.rate for guarantee in self.guarantees)

    @property
    def delta(self) -> float:
        """Each guarantee's chance of failing."""
        return (1 - self.level) / len(self.guarantees)

    def refusal(self, scorer: Scorer) -> str:
        return next(filter(None, (own.refusal(scorer) for own in self.guarantees)), "")


def _checked_misses(max_miss: Any, classes: Labels) -> dict[Any, float]:
    labels = classes.tolist()
    if max_miss is None:
        return {}
    if not isinstance(max_miss, Mapping):
        return dict.fromkeys(labels, check_fraction("max_miss", max_miss))
    rates: dict[tuple[int, ...], float] = {}
    for key, rate in max_miss.items():
        named = list(key) if isinstance(key, tuple | frozenset) else [key]
        try:
            codes = tuple(sorted(set(encode_labels(named, classes, len(named)).tolist())))
        except ValueError:
            raise ValueError(
                f"max_miss names {key!r}, which is not among the classes: {listed(labels)}."
            ) from None
        if not 0 < len(codes) < len(labels):
            raise ValueError(
                f"max_miss names {key!r}, but a set needs classes inside and outside it."
            )
        rates[codes] = min(check_fraction(f"max_miss[{key!r}]", rate), rates.get(codes, 1))
    return {
        tuple(labels[code] for code in codes) if codes[1:] else labels[codes[0]]: rates[codes]
        for codes in sorted(rates)
    }
