"""`max_miss`: few rows of a class are accepted under another label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._gate.guarantees.base import Conditions, Guarantee, Sample, Trial, percent
from demur._gate.risk_control import exceedance_threshold, flawless_rows

if TYPE_CHECKING:
    from demur._gate.spec import GateSpec


@dataclass(frozen=True)
class MissBound(Guarantee):
    label: Any

    @classmethod
    def asked_by(cls, spec: "GateSpec") -> list[Self]:
        return [cls(rate, label) for label, rate in spec.max_miss.items()]

    @property
    def words(self) -> str:
        return self._of(f"class {self.label}")

    def _of(self, whom: str) -> str:
        return (
            f"at most {percent(self.rate)} of the rows of {whom} are accepted under another label"
        )

    @classmethod
    def words_for(cls, alike: Sequence[Self], n_classes: int) -> list[str]:
        if len(alike) == n_classes and len({bound.rate for bound in alike}) == 1:
            return [cls._of(alike[0], "each class")]
        return [bound.words for bound in alike]

    def thresholds(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        code = conditions.classes.tolist().index(self.label)
        for sample in samples:
            of_class, delta = sample.truth == code, sample.share * conditions.delta
            missed = sample.score[of_class & sample.eligible & (sample.predicted != code)]
            limit = exceedance_threshold(missed, int(of_class.sum()), self.rate, delta)
            if limit == math.inf:
                what, whose = f"{percent(self.rate)} misses", f" of class {self.label}"
                return np.full(len(limits), limit), (
                    f"{conditions.failure(what, of_class.sum(), whose)}: it takes at least "
                    f"{flawless_rows(self.rate, delta)} {conditions.unit} of that class."
                )
            limits = np.where(np.arange(len(limits)) == code, limits, np.maximum(limits, limit))
        return limits, ""

    def trials(self, label: Ints, truth: Ints, accepted: Mask, classes: Labels) -> list[Trial]:
        code = classes.tolist().index(self.label)
        as_other = accepted & (label != code)
        return [Trial(self.words, truth == code, as_other, as_other)]
