"""`max_miss`: few rows of a class are accepted under another label."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import listed
from demur._core.labels import encode_labels, named_classes
from demur._core.options import OptionError, check_fraction
from demur._gate.clearance import classes_in, is_threshold_of_set
from demur._gate.guarantees.base import Conditions, Guarantee, Trial, percent
from demur._gate.risk_control import exceedance_threshold, flawless_rows
from demur._gate.scoring import Sample
from demur._gate.spec import GateSpec

_LISTED_BOUNDS = 4


@dataclass(frozen=True)
class MissBound(Guarantee):
    label: Any  # or a tuple of them, which count as one
    place: int = 0  # among the bounded sets

    @classmethod
    def asked_by(cls, spec: GateSpec) -> list[Self]:
        return [cls(rate, label, at) for at, (label, rate) in enumerate(spec.max_miss.items())]

    @property
    def words(self) -> str:
        return self._of(self._whom)

    @property
    def _whom(self) -> str:
        if not isinstance(self.label, tuple):
            return f"class {self.label}"
        return f"the classes {', '.join(map(str, self.label[:-1]))} and {self.label[-1]}"

    def _of(self, whom: str) -> str:
        other = "a label outside them" if isinstance(self.label, tuple) else "another label"
        return f"at most {percent(self.rate)} of the rows of {whom} are accepted under {other}"

    @classmethod
    def words_for(cls, alike: Sequence[Self], n_classes: int) -> list[str]:
        rates = [bound.rate for bound in alike if not isinstance(bound.label, tuple)]
        if len(alike) == len(rates) == n_classes and len(set(rates)) == 1:
            return [cls._of(alike[0], "each class")]
        if len(alike) == len(rates) > _LISTED_BOUNDS and len(set(rates)) == 1:
            whom = f"each of the classes {listed([bound.label for bound in alike])}"
            return [cls._of(alike[0], whom)]
        return [bound.words for bound in alike]

    def thresholds(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        inside = classes_in(self.label, conditions.classes)
        for sample in samples:
            of_class = inside[sample.truth]
            delta = sample.share * conditions.delta
            if sample.clearances is None:
                tested, limited = sample.score, ~inside
            else:
                tested = sample.clearances[:, self.place]
                limited = is_threshold_of_set(self.place, sample.clearances, conditions.classes)
            missed = tested[of_class & sample.eligible & ~inside[sample.predicted]]
            count = int(of_class.sum())
            limit = exceedance_threshold(missed, count, self.rate, delta)
            if limit == math.inf:
                what = f"{percent(self.rate)} misses"
                least = flawless_rows(self.rate, delta)
                return np.full(len(limits), limit), (
                    f"{conditions.failure(what, count, least, f' of {self._whom}')}: it takes at "
                    f"least {least} {conditions.unit} of that class."
                )
            limits = np.where(limited, np.maximum(limits, limit), limits)
        return limits, ""

    def trials(self, label: Ints, truth: Ints, accepted: Mask, classes: Labels) -> list[Trial]:
        codes = np.flatnonzero(classes_in(self.label, classes))
        as_other = accepted & ~np.isin(label, codes)
        return [Trial(self.words, np.isin(truth, codes), as_other, as_other)]


def misses_by_class(max_miss: Any, classes: Labels) -> dict[Any, float]:
    """Return the rate of each class or tuple of classes, as the model has them and in its order."""
    labels = named_classes(classes)
    if max_miss is None:
        return {}
    if not isinstance(max_miss, Mapping):
        return dict.fromkeys(labels, check_fraction("max_miss", max_miss))
    rates: dict[tuple[int, ...], float] = {}
    for key, rate in max_miss.items():
        codes = _codes_of(key, classes)
        rates[codes] = min(check_fraction(f"max_miss[{key!r}]", rate), rates.get(codes, 1))
    misses = {}
    for codes in sorted(rates):
        named = tuple(labels[code] for code in codes)
        misses[named if len(named) > 1 else named[0]] = rates[codes]
    return misses


def _codes_of(key: Any, classes: Labels) -> tuple[int, ...]:
    named = list(key) if isinstance(key, tuple | frozenset) else [key]
    try:
        codes = set(encode_labels(named, classes, len(named)).tolist())
    except ValueError:
        raise OptionError(
            f"max_miss names {key!r}, which is not among the classes: "
            f"{listed(named_classes(classes))}.",
            "max_miss",
        ) from None
    if not 0 < len(codes) < len(classes):
        raise OptionError(
            f"max_miss names {key!r}, but a set needs classes inside and outside it.", "max_miss"
        )
    return tuple(sorted(codes))
