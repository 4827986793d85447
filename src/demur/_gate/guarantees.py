"""One class per guarantee: its words, its test, and what later labels can say about it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.special import bdtri

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._gate.risk_control import (
    certified_threshold,
    exceedance_threshold,
    flawless_rows,
    passes,
    rows_to_certify,
)

# Leads in score that the error test may give to a class that no miss bound holds back.
_LEADS = (1.0, 2.0, 4.0)
_ROUNDING = 1e-11


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


@dataclass(frozen=True)
class Sample:
    """Calibration rows as a gate sees them."""

    score: Floats
    predicted: Ints
    truth: Ints
    eligible: Mask  # may be accepted at all
    discounted: Mask  # also faces the threshold of its surviving views

    def counted(self, rows: Mask | bool = True, lead: Floats | float = 0.0) -> tuple[Floats, Mask]:
        """Return the scores and outcomes that the error test may use."""
        correct = self.predicted == self.truth
        # The test cannot see a discounted row's second threshold. Counting such rows only when
        # they are wrong keeps the bound true, whichever of them that threshold removes.
        counted = self.eligible & ~(self.discounted & correct) & rows
        score = self.score + lead
        return (score, correct) if counted.all() else (score[counted], correct[counted])


@dataclass(frozen=True)
class Terms:
    """What one guarantee is tested under."""

    classes: Labels
    delta: float
    level: float  # of all guarantees together, for the words
    unit: str = "rows"
    scope: str = "every row is referred"

    def failure(self, what: str, count: int, of: str = "", scope: str = "") -> str:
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


class Guarantee(Protocol):
    needs_referred_rows: ClassVar[bool]  # to be audited

    @property
    def rate(self) -> float: ...

    @property
    def words(self) -> str: ...

    def trials(self, label: Labels, truth: Labels, accepted: Mask, classes: Labels) -> list[Trial]:
        """Return the same trials, in the same order, for any rows."""


@dataclass(frozen=True)
class MissBound:
    rate: float
    label: Any
    needs_referred_rows: ClassVar[bool] = True

    @property
    def words(self) -> str:
        return (
            f"at most {percent(self.rate)} of the rows of class {self.label} are accepted under "
            "another label"
        )

    def limits(self, sample: Sample, terms: Terms) -> tuple[Floats, str]:
        """Return the lowest threshold that it allows for each predicted class, and advice."""
        code = terms.classes.tolist().index(self.label)
        of_class = sample.truth == code
        missed = sample.score[of_class & sample.eligible & (sample.predicted != code)]
        limit = exceedance_threshold(missed, int(of_class.sum()), self.rate, terms.delta)
        limits = np.full(len(terms.classes), limit)
        if limit < math.inf:
            limits[code] = -math.inf
            return limits, ""
        failure = terms.failure(
            f"{percent(self.rate)} misses", of_class.sum(), f" of class {self.label}"
        )
        needed = flawless_rows(self.rate, terms.delta)
        return limits, f"{failure}: it takes at least {needed} {terms.unit} of that class."

    def trials(self, label: Labels, truth: Labels, accepted: Mask, classes: Labels) -> list[Trial]:
        return [Trial(self.words, truth == self.label, accepted & (label != truth))]


@dataclass(frozen=True)
class AnyOneView:
    rate: float
    needs_referred_rows: ClassVar[bool] = True

    @property
    def words(self) -> str:
        return (
            f"whatever any one view of each row holds, at most {percent(self.rate)} of all rows "
            "are accepted and wrong"
        )

    def limit(self, misleading: Floats, delta: float) -> float:
        harmful = misleading[misleading > -math.inf]
        return exceedance_threshold(harmful, len(misleading), self.rate, delta)

    def trials(self, label: Labels, truth: Labels, accepted: Mask, classes: Labels) -> list[Trial]:
        return [Trial(self.words, np.ones_like(accepted), accepted & (label != truth))]


@dataclass(frozen=True)
class ErrorBound:
    rate: float
    by_class: bool = False
    beside_tolerance: bool = False
    needs_referred_rows: ClassVar[bool] = False

    @property
    def words(self) -> str:
        scope = "within each predicted class" if self.by_class else "overall"
        if self.beside_tolerance:
            return f"while no view is corrupt, {percent(self.rate)} bounds the gate's error {scope}"
        return f"at most {percent(self.rate)} of accepted rows are wrong, {scope}"

    def thresholds(
        self,
        samples: Sequence[Sample],
        terms: Terms,
        limits: Floats,
        floor: float,
        favoured: Sequence[int] = (),
    ) -> tuple[Floats, str]:
        """Return thresholds, none below `limits`, that pass on every sample; and advice.

        `favoured` are the classes whose limit may be lower than that of the others.
        """
        if self.by_class:
            return self._for_each_class(samples, terms, limits, floor)
        # Limits come from these same rows, so the test may not be run on what they let through.
        # It is run on a few orders of rows that are fixed in advance, and which share the level.
        delta = terms.delta / 2 if favoured else terms.delta
        orders = [(np.zeros(len(limits)), delta)]
        if favoured:
            freest = np.arange(len(limits)) == min(favoured, key=lambda code: limits[code])
            orders += [(lead * freest, delta / len(_LEADS) / len(favoured)) for lead in _LEADS]
        found = [self._along(samples, lead, level, limits, floor) for lead, level in orders]
        sample = samples[0]
        best = found[0]
        if len(found) > 1:
            best = max(found, key=lambda t: passes(sample.score, t[sample.predicted]).sum())
        if np.isposinf(best).all():
            return best, self._advice(*samples[-1].counted(), delta, terms)
        return best, ""

    def _along(
        self, samples: Sequence[Sample], lead: Floats, delta: float, limits: Floats, floor: float
    ) -> Floats:
        led = lead.any()
        counted = [s.counted(lead=lead[s.predicted] if led else 0.0) for s in samples]
        lowest = float((limits + lead).max())
        found = certified_threshold(counted, self.rate, delta, lowest, floor + lead.max())
        return np.asarray(np.maximum(found - lead - _ROUNDING * (lead > 0), limits))

    def _for_each_class(
        self, samples: Sequence[Sample], terms: Terms, limits: Floats, floor: float
    ) -> tuple[Floats, str]:
        # Classes share the level, so that their bounds hold together, and thus overall too.
        delta, thresholds, advice = terms.delta / len(limits), np.empty(len(limits)), []
        for code, label in enumerate(terms.classes.tolist()):
            counted = [sample.counted(sample.predicted == code) for sample in samples]
            thresholds[code] = certified_threshold(counted, self.rate, delta, limits[code], floor)
            if thresholds[code] == math.inf:
                text = self._advice(*counted[-1], delta, terms, "it is always referred")
                advice.append(f"Predicted class {label}: {text}")
        return thresholds, "\n".join(advice)

    def _advice(
        self, score: Floats, correct: Mask, delta: float, terms: Terms, scope: str = ""
    ) -> str:
        n_rows, least, unit = len(score), flawless_rows(self.rate, delta), terms.unit
        failure = terms.failure(f"{percent(self.rate)} error", n_rows, scope=scope)
        if n_rows < least:
            return f"{failure}: it takes at least {least} {unit} with no error."
        cuts = np.quantile(score, np.linspace(0, 0.9, 10), method="lower")
        taken = [score >= cut for cut in cuts]
        counts = [(int((rows & ~correct).sum()), int(rows.sum())) for rows in taken]
        errors, size = min(counts, key=lambda c: bdtri(c[0], c[1], delta) if c[0] < c[1] else 1)
        found = f"{failure}: at best, the top {size} {unit} hold {errors} errors."
        if errors >= self.rate * size:
            return f"{found} It takes a higher max_error or a better model."
        needed = rows_to_certify(self.rate, delta, errors / size) * n_rows // size
        return (
            f"{found} It takes about {max(needed, 2 * n_rows)} {unit}, a higher max_error, or "
            "fewer other demands."
        )

    def trials(self, label: Labels, truth: Labels, accepted: Mask, classes: Labels) -> list[Trial]:
        wrong, most = label != truth, f"at most {percent(self.rate)} of"
        if not self.by_class:
            return [Trial(f"{most} accepted rows are wrong", accepted, wrong)]
        return [
            Trial(
                f"{most} the rows accepted as {name} are wrong", accepted & (label == name), wrong
            )
            for name in classes.tolist()
        ]


def guarantees(
    max_error: float | None, by_class: bool, max_miss: Mapping[Any, float], tolerate: int
) -> list[Guarantee]:
    """Return what is promised. These share one confidence level equally."""
    found: list[Guarantee] = []
    if max_error is not None:
        found += [AnyOneView(max_error)] if tolerate else []
        found.append(ErrorBound(max_error, by_class, bool(tolerate)))
    return found + [MissBound(rate, label) for label, rate in max_miss.items()]
