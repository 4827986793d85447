"""What a gate promises, and the counts behind it."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtri

from demur._core.arrays import Floats, Ints, Labels, Mask
from demur._core.checks import check_fraction
from demur._core.splits import one_per_group
from demur._gate.risk_control import certified_threshold, passes, rows_to_certify

ASSUMPTIONS = (
    "This assumes that new rows and the calibration rows are independent draws from one "
    "distribution, and that nothing was fitted on the calibration rows. It does not cover "
    "corruption or drift."
)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def rows_needed(
    max_error: float, *, confidence_level: float = 0.95, expected_error: float = 0.0
) -> int:
    """Return how many labelled rows it takes to certify `max_error`.

    With `expected_error=0` this is the exact minimum: that many rows, with no error. Otherwise
    it is enough for rows with that error rate to pass at least four times in five. If you expect
    to accept only a share of rows, give their error rate, and divide the answer by the share.

    Examples
    --------
    >>> rows_needed(0.01)
    299
    """
    check_fraction("max_error", max_error)
    check_fraction("confidence_level", confidence_level)
    if not 0 <= expected_error < max_error:
        raise ValueError(f"expected_error must be at least 0 and below max_error={max_error}.")
    return rows_to_certify(max_error, 1 - confidence_level, expected_error)


@dataclass(frozen=True)
class Certificate:
    """With probability `level`, the error rate among accepted rows is at most `bound`.

    Attributes
    ----------
    rows, accepted, errors : int
        Independent calibration rows, those accepted, and the errors among those.
    bound, level : float
        The `max_error` and `confidence_level` that were asked for.
    threshold : float or dict
        The lowest accepted score, infinite if nothing is accepted; by predicted class if so
        certified.
    by_true_class : dict
        (accepted, errors) for each true class. These are counts, not guarantees.
    advice : str
        What it would take, if nothing (or nothing of some class) could be certified.
    """

    rows: int
    accepted: int
    errors: int
    bound: float
    level: float
    threshold: float | dict[Any, float]
    by_true_class: dict[Any, tuple[int, int]]
    advice: str

    def __str__(self) -> str:
        scope = "within each predicted class" if isinstance(self.threshold, dict) else "overall"
        lines = [
            f"With {percent(self.level)} confidence, at most {percent(self.bound)} of accepted "
            f"rows are wrong, {scope}.",
            f"Calibration: {self.rows} rows, {self.accepted} accepted, {self.errors} errors.",
            *(
                f"  true class {label}: {errors} errors in {accepted} accepted"
                for label, (accepted, errors) in self.by_true_class.items()
            ),
            self.advice,
            ASSUMPTIONS,
        ]
        return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class Target:
    """What is to be certified."""

    max_error: float
    level: float
    by_class: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_error", check_fraction("max_error", self.max_error))
        object.__setattr__(self, "level", check_fraction("confidence_level", self.level))

    def thresholds(self, score: Floats, predicted: Ints, correct: Mask, n_classes: int) -> Floats:
        """Return the threshold of each predicted class."""
        delta = self._delta(n_classes)
        if not self.by_class:
            return np.full(n_classes, certified_threshold(score, correct, self.max_error, delta))
        owned = (predicted == k for k in range(n_classes))
        return np.array(
            [certified_threshold(score[own], correct[own], self.max_error, delta) for own in owned]
        )

    def _delta(self, n_classes: int) -> float:
        # Classes share the level, so that their bounds hold together, and thus overall too.
        return (1 - self.level) / (n_classes if self.by_class else 1)

    def certificate(
        self,
        thresholds: Floats,
        score: Floats,
        predicted: Ints,
        truth: Ints,
        accepted: Mask,
        classes: Labels,
    ) -> Certificate:
        """Describe the calibration rows, and warn if nothing could be certified."""
        correct, labels, delta = predicted == truth, classes.tolist(), self._delta(len(classes))
        counts = (
            np.bincount(truth[rows], minlength=len(classes)).tolist()
            for rows in (accepted, accepted & ~correct)
        )
        if self.by_class:
            advice = "\n".join(
                f"Predicted class {labels[k]}: "
                + self.advice(score[predicted == k], correct[predicted == k], delta)
                for k in np.flatnonzero(thresholds == math.inf)
            )
        else:
            advice = self.advice(score, correct, delta) if thresholds[0] == math.inf else ""
        if advice:
            warnings.warn(advice, stacklevel=3)
        by_label = dict(zip(labels, thresholds.tolist(), strict=True))
        return Certificate(
            rows=len(score),
            accepted=int(accepted.sum()),
            errors=int((accepted & ~correct).sum()),
            bound=self.max_error,
            level=self.level,
            threshold=by_label if self.by_class else float(thresholds[0]),
            by_true_class=dict(zip(labels, zip(*counts, strict=True), strict=True)),
            advice=advice,
        )

    def advice(self, score: Floats, correct: Mask, delta: float) -> str:
        n_rows, least = len(score), rows_to_certify(self.max_error, delta, 0)
        referred = "it is always referred" if self.by_class else "every row is referred"
        failure = (
            f"Cannot certify {percent(self.max_error)} error at {percent(self.level)} confidence "
            f"from {n_rows} rows, so {referred}"
        )
        if n_rows < least:
            return f"{failure}: it takes at least {least} rows with no error."
        cuts = np.quantile(score, np.linspace(0, 0.9, 10), method="lower")
        taken = [passes(score, cut) for cut in cuts]
        counts = [(int((rows & ~correct).sum()), int(rows.sum())) for rows in taken]
        errors, size = min(counts, key=lambda c: bdtri(c[0], c[1], delta) if c[0] < c[1] else 1)
        found = f"{failure}: at best, the top {size} rows hold {errors} errors."
        if errors >= self.max_error * size:
            return f"{found} It takes a higher max_error or a better model."
        needed = rows_to_certify(self.max_error, delta, errors / size) * n_rows // size
        return f"{found} It takes about {max(needed, 2 * n_rows)} rows, or a higher max_error."


def independent_rows(groups: Ints | None, n_rows: int) -> Ints:
    """Return the rows to calibrate on: all of them, or one of each group."""
    if groups is None:
        return np.arange(n_rows)
    return one_per_group(groups, np.random.default_rng(0))
