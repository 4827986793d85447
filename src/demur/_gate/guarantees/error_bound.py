"""`max_error` and `by_class`: few of the accepted rows are wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import bdtri

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.labels import named_classes
from demur._gate.clearance import classes_in, is_threshold_of_set
from demur._gate.guarantees.base import Conditions, Guarantee, Trial, percent
from demur._gate.risk_control import certified_threshold, flawless_rows, rows_to_certify
from demur._gate.scoring import Sample
from demur._gate.spec import GateSpec

# Offsets in score that the error test may give to a class that no miss bound holds back.
_OFFSETS = (1.0, 2.0, 4.0)
_CLEARANCE_OFFSETS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0)  # a clearance's limit can lie further up


@dataclass(frozen=True)
class ErrorBound(Guarantee):
    by_class: bool = False
    beside_tolerance: bool = False
    favoured: tuple[Any, ...] = ()  # classes whose limit may be lower than that of the others
    counts_referred: ClassVar[bool] = False

    @classmethod
    def asked_by(cls, spec: GateSpec) -> list[Self]:
        if spec.max_error is None:
            return []
        return [cls(spec.max_error, spec.by_class, bool(spec.tolerate), tuple(spec.max_miss))]

    @property
    def words(self) -> str:
        scope = "within each predicted class" if self.by_class else "overall"
        if self.beside_tolerance:
            return f"while no view is corrupt, {percent(self.rate)} bounds the gate's error {scope}"
        return f"at most {percent(self.rate)} of accepted rows are wrong, {scope}"

    def thresholds(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        if self.by_class:
            return self._for_each_class(samples, conditions, limits)
        # Limits come from these same rows, so the test may not be run on what they let through.
        # It is run on a few orders of rows that are fixed in advance, and which share the level.
        delta = conditions.delta / 2 if self.favoured else conditions.delta
        orders: list[tuple[Floats, float]] = [(np.zeros(len(limits)), delta)]
        if sets := self._favoured_thresholds(samples[0].clearances, conditions.classes):
            freest = min(sets, key=lambda inside: limits[inside].max())
            offsets = _OFFSETS if samples[0].clearances is None else _CLEARANCE_OFFSETS
            orders += [(offset * freest, delta / len(offsets) / len(sets)) for offset in offsets]
        best, *others = (self._along(samples, *order, limits, conditions.floor) for order in orders)
        if others:
            best = max([best, *others], key=lambda cuts: samples[0].reaching(cuts).sum())
        if np.isposinf(best).all():
            return best, self._advice(samples[-1], True, delta, conditions)
        return best, ""

    def _favoured_thresholds(self, clearances: Floats | None, classes: Labels) -> list[Mask]:
        """Return, for each miss bound, the thresholds that it does not hold back."""
        if clearances is None:
            return [classes_in(label, classes) for label in self.favoured]
        return [~is_threshold_of_set(at, clearances, classes) for at in range(len(self.favoured))]

    def _along(
        self, samples: Sequence[Sample], offset: Floats, delta: float, limits: Floats, floor: float
    ) -> Floats:
        order = offset if self.favoured else None
        tests = [(*sample.counted(offset=order), sample.share * delta) for sample in samples]
        lowest = float((limits + offset).max())
        threshold = certified_threshold(tests, self.rate, lowest, floor + offset.max())
        return np.asarray(np.maximum(threshold - offset, limits))

    def _for_each_class(
        self, samples: Sequence[Sample], conditions: Conditions, limits: Floats
    ) -> tuple[Floats, str]:
        # Classes share the level, so that their bounds hold together, and thus overall too.
        named = named_classes(conditions.classes)
        delta = conditions.delta / max(len(named), 1)
        thresholds = np.full(len(limits), math.inf)  # an answer that is not named has no bound
        advice = []
        for code, label in enumerate(named):
            tests = [
                (*sample.counted(sample.predicted == code), sample.share * delta)
                for sample in samples
            ]
            thresholds[code] = certified_threshold(tests, self.rate, limits[code], conditions.floor)
            if thresholds[code] == math.inf:
                rows = samples[-1].predicted == code
                text = self._advice(samples[-1], rows, delta, conditions, "it is always referred")
                advice.append(f"Predicted class {label}: {text}")
        return thresholds, "\n".join(advice)

    def _advice(
        self,
        sample: Sample,
        among: Mask | bool,
        delta: float,
        conditions: Conditions,
        scope: str = "",
    ) -> str:
        """Say why the rows `among` failed, and how many it would take. All of them are counted."""
        score, correct = sample.counted(among)
        n_rows = int(np.broadcast_to(among, sample.score.shape).sum())
        delta *= sample.share
        least = flawless_rows(self.rate, delta)
        unit = conditions.unit
        failure = partial(conditions.failure, f"{percent(self.rate)} error", n_rows, scope=scope)
        if len(score) < least:
            few = f", and only {len(score)} of these can count" if len(score) < n_rows else ""
            needed = least * n_rows / len(score) if len(score) else max(least, 2 * n_rows)
            return f"{failure(needed)}: it takes at least {least} {unit} with no error{few}."
        if not conditions.wants_advice:
            return f"{failure(math.inf)}."
        cuts = np.quantile(score, np.linspace(0, 0.9, 10), method="lower")
        taken = [score >= cut for cut in cuts]
        counts = [(int((rows & ~correct).sum()), int(rows.sum())) for rows in taken]
        errors, size = min(counts, key=lambda c: bdtri(c[0], c[1], delta) if c[0] < c[1] else 1)
        at_best = f"at best, the top {size} {unit} hold {errors} errors."
        if errors >= self.rate * size:
            return f"{failure(math.inf)}: {at_best} It takes a higher max_error or a better model."
        needed = max(rows_to_certify(self.rate, delta, errors / size) * n_rows // size, 2 * n_rows)
        return (
            f"{failure(needed)}: {at_best} It takes about {needed} {unit} "
            f"({needed - n_rows} more), a higher max_error, or fewer other demands."
        )

    def trials(self, label: Ints, truth: Ints, accepted: Mask, classes: Labels) -> list[Trial]:
        scopes = {"accepted rows": accepted}
        if self.by_class:
            names = enumerate(named_classes(classes))
            scopes = {f"the rows accepted as {name}": accepted & (label == k) for k, name in names}
        wrong = label != truth
        return [
            Trial(f"at most {percent(self.rate)} of {scope} are wrong", rows, wrong, rows)
            for scope, rows in scopes.items()
        ]
