"""What every guarantee is tested on, and what it must offer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._gate.scorer import Reading, Scorer
from demur._gate.scoring import Sample, Scored
from demur._gate.spec import GateSpec


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


@dataclass(frozen=True)
class Conditions:
    """What one guarantee is tested under."""

    classes: Labels
    delta: float
    level: float  # of all guarantees together, for the words
    unit: str = "rows"
    scope: str = "every row is referred"
    floor: float = float("-inf")  # to stay above, unless only lower thresholds pass
    with_one_more_part: Callable[[], list[Sample]] = list
    wants_advice: bool = True  # nobody reads that of a pattern that first comes after certify
    # For each test that failed, how many times as many rows it would take.
    growth: list[float] = field(default_factory=list)

    def failure(self, what: str, count: int, needed: float, of: str = "", scope: str = "") -> str:
        self.growth.append(needed / count if count else math.inf)
        return (
            f"Cannot certify {what} at {percent(self.level)} confidence from {count} "
            f"{self.unit}{of}, so {scope or self.scope}"
        )


@dataclass(frozen=True)
class Trial:
    """The rows that put a promise to the test, and those of them that went against it."""

    words: str
    rows: Mask
    failed: Mask
    at_risk: Mask  # would go against it under some label


@dataclass(frozen=True)
class Guarantee(ABC):
    rate: float
    # Its rate is a share of referred rows too. Referring more rows cannot break such a bound,
    # and its audit takes labels for referred rows.
    counts_referred: ClassVar[bool] = True
    uncovered: ClassVar[str] = "corruption"

    @classmethod
    @abstractmethod
    def asked_by(cls, spec: GateSpec) -> list[Self]: ...

    @property
    @abstractmethod
    def words(self) -> str: ...

    @classmethod
    def words_for(cls, alike: Sequence[Self], n_classes: int) -> list[str]:
        return [guarantee.words for guarantee in alike]

    def refusal(self, scorer: Scorer) -> str:
        """Return why it has no proof for this model, if so."""
        return ""

    def completed_spec(
        self, spec: GateSpec, usual: Callable[[], Sample], conditions: Conditions
    ) -> GateSpec:
        """Return the spec with what only the calibration rows can say, from their usual pattern."""
        return spec

    def restricted(self, scorer: Scorer, reading: Reading, scored: Scored) -> Scored:
        """Return the rows as its proof needs them scored, in calibration and later alike."""
        return scored

    @abstractmethod
    def thresholds(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        """Return a rule's thresholds, from `limits` up, that pass on every sample; and advice."""

    @abstractmethod
    def trials(self, label: Ints, truth: Ints, accepted: Mask, classes: Labels) -> list[Trial]:
        """Return the same trials, in the same order, for any rows. Classes are given by code."""
