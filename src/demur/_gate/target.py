"""What is to be certified, checked; and from calibration rows to the thresholds that keep it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import bdtrc

from demur._core.arrays import Floats, Labels
from demur._core.checks import check_fraction, encode_labels, listed
from demur._gate.guarantees import ErrorBound, Guarantee, MissBound, Sample, Terms, guarantees
from demur._gate.risk_control import passes

FLOOR_SHARE = 0.02
# Doubting a sound certificate costs accepted rows but never the bound, so the bar is low.
_DOUBT = 0.1


@dataclass(frozen=True)
class Target:
    max_error: float | None
    level: float
    by_class: bool = False
    max_miss: dict[Any, float] = field(default_factory=dict)
    min_confidence: float | str = "auto"
    coverage: float = 0.95
    tolerate: int = 0

    @classmethod
    def checked(
        cls,
        classes: Labels,
        max_error: float | None = 0.02,
        confidence_level: float = 0.95,
        by_class: bool = False,
        max_miss: Mapping[Any, float] | float | None = None,
        min_confidence: float | str = "auto",
        coverage: float = 0.95,
        tolerate: int = 0,
    ) -> "Target":
        misses = _checked_misses(max_miss, classes)
        if max_error is None and not misses:
            raise ValueError("There is no bound to certify: give max_error, max_miss or both.")
        if not isinstance(tolerate, int | np.integer) or tolerate not in (0, 1):
            raise ValueError(
                f"tolerate must be 0 or 1, not {tolerate!r}: one corrupt view per row is the most "
                "that can be certified."
            )
        if max_error is None and (by_class or tolerate):
            raise ValueError(f"{'by_class' if by_class else 'tolerate'} needs max_error.")
        by_hand = isinstance(min_confidence, Real) and 0 <= float(min_confidence) < 1
        if not by_hand and not (isinstance(min_confidence, str) and min_confidence == "auto"):
            raise ValueError(
                f'min_confidence must be "auto", or a number from 0 to below 1, not '
                f"{min_confidence!r}."
            )
        return cls(
            None if max_error is None else check_fraction("max_error", max_error),
            check_fraction("confidence_level", confidence_level),
            bool(by_class),
            misses,
            float(min_confidence) if by_hand else "auto",
            check_fraction("coverage", coverage),
            int(tolerate),
        )

    @property
    def guarantees(self) -> list[Guarantee]:
        return guarantees(self.max_error, self.by_class, self.max_miss, self.tolerate)

    @property
    def strictest_rate(self) -> float:
        return min(guarantee.rate for guarantee in self.guarantees)

    @property
    def delta(self) -> float:
        """Each guarantee's chance of failing."""
        return (1 - self.level) / len(self.guarantees)

    def floor(
        self, score: Floats, confidence: Floats, score_at: Callable[[float], float]
    ) -> tuple[float, float]:
        """Return the floor as a score and as a confidence, given the eligible rows."""
        if not isinstance(self.min_confidence, str):
            by_hand = self.min_confidence
            return (score_at(by_hand) if by_hand else -math.inf), by_hand
        sure = 1 - (self.max_error or self.strictest_rate)
        if len(score):
            row = np.argsort(score)[int(FLOOR_SHARE * len(score))]
            if score[row] < score_at(sure):
                return float(score[row]), float(confidence[row])
        return score_at(sure), sure

    def thresholds(
        self, samples: Sequence[Sample], terms: Terms, floor: float, lowest: float = -math.inf
    ) -> tuple[Floats, str]:
        """Return each predicted class's threshold, certified on every sample; and advice."""
        firm_floor = self.max_error is None or self.min_confidence != "auto"
        limits = np.full(len(terms.classes), max(lowest, floor) if firm_floor else lowest)
        advice = []
        for bound in (g for g in self.guarantees if isinstance(g, MissBound)):
            found = [bound.limits(sample, terms) for sample in samples]
            limits = np.max([limits, *(allowed for allowed, _ in found)], axis=0)
            advice += [text for _, text in found if text][:1]
        if advice or self.max_error is None:
            return limits, "\n".join(advice)
        labels = terms.classes.tolist()
        favoured = [labels.index(label) for label in self.max_miss]
        error_bound = ErrorBound(self.max_error, self.by_class)
        return error_bound.thresholds(samples, terms, limits, floor, favoured)

    def is_doubted(self, sample: Sample, thresholds: Floats, classes: Labels) -> bool:
        """Whether these rows go against a promise more often than chance readily explains."""
        accepted = sample.eligible & passes(sample.score, thresholds[sample.predicted])
        outcome = classes[sample.predicted], classes[sample.truth], accepted, classes
        trials = [(g.rate, trial) for g in self.guarantees for trial in g.trials(*outcome)]
        return any(
            (failed := (trial.rows & trial.failed).sum())
            and bdtrc(failed - 1, trial.rows.sum(), rate) <= _DOUBT / len(trials)
            for rate, trial in trials
        )


def _checked_misses(max_miss: Any, classes: Labels) -> dict[Any, float]:
    labels = classes.tolist()
    if max_miss is None:
        return {}
    if not isinstance(max_miss, Mapping):
        return dict.fromkeys(labels, check_fraction("max_miss", max_miss))
    rates = {}
    for label, rate in max_miss.items():
        try:
            (code,) = encode_labels([label], classes, 1)
        except ValueError:
            raise ValueError(
                f"max_miss names {label!r}, which is not one of the classes: {listed(labels)}."
            ) from None
        rates[int(code)] = check_fraction(f"max_miss[{label!r}]", rate)
    return {labels[code]: rates[code] for code in sorted(rates)}
