"""The three values of `screen`: each reads views, tests them, and decides a row."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Mask, Matrix
from demur._evidence.conformal import ViewCalibration
from demur._evidence.fusion import (
    fuse_support,
    to_evidence,
    to_support,
    uncertainty_of_support,
)
from demur._views.probability_scaling import Calibration
from demur._views.screens.discount import Discount, Discounted
from demur._views.screens.features import FeatureScreen
from demur._views.screens.plausibility import severity_of


@dataclass(frozen=True)
class Reading:
    """All that is needed to decide rows, also with some of their views masked.

    Every array starts with the axes (rows, views). The last three serve screen="auto" only.
    """

    present: Mask
    absurd: Mask
    support: Floats
    farthest: Floats | None = None
    severity: Floats | None = None
    discord: Floats | None = None

    @property
    def usable(self) -> Mask:
        return np.asarray(self.present & ~self.absurd)

    def take(self, rows: Ints | slice) -> "Reading":
        return Reading(*(None if a is None else a[rows] for a in self._arrays()))  # type: ignore[arg-type]

    def keeping(self, views: Mask) -> "Reading":
        return replace(self, present=self.present & views, absurd=self.absurd & views)

    @classmethod
    def joined(cls, parts: Sequence["Reading"]) -> "Reading":
        columns = zip(*(part._arrays() for part in parts), strict=True)
        return cls(*(None if own[0] is None else np.concatenate(own) for own in columns))  # type: ignore[arg-type]

    def _arrays(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True)
class Findings:
    """(rows, views) results of testing the usable views."""

    pvalues: Floats
    flagged: Mask
    disagrees: Mask


@dataclass(frozen=True)
class NoScreen:
    rule: str
    calibration: Calibration

    def read(self, reading: Reading, views: Sequence[Matrix], seen: Floats) -> Reading:
        return reading

    def test(self, reading: Reading) -> Findings:
        nothing = np.zeros(reading.present.shape, dtype=bool)
        return Findings(np.full(nothing.shape, np.nan), nothing, nothing)

    def decide(self, reading: Reading) -> Discounted:
        weights = reading.usable.astype(float)
        fused = fuse_support(reading.support, weights, self.rule)
        log_probabilities = self.calibration.log_probabilities(fused, weights.sum(axis=1))
        return Discounted(log_probabilities, fused, weights, np.zeros(len(fused), dtype=bool))


def view_uncertainty(reading: Reading) -> Floats:
    # In float32, so that equal readings tie whatever batch they were computed in.
    uncertainty = uncertainty_of_support(reading.support).astype(np.float32)
    return np.where(reading.usable, uncertainty.astype(float), np.nan)


@dataclass(frozen=True)
class UncertaintyScreen(NoScreen):
    """The paper's filter: evidence of unusually uncertain views is multiplied by alpha."""

    alpha: float
    clean: ViewCalibration

    def test(self, reading: Reading) -> Findings:
        uncertainty = view_uncertainty(reading)
        flagged = self.clean.flagged(uncertainty)
        return Findings(self.clean.pvalues(uncertainty), flagged, np.zeros_like(flagged))

    def decide(self, reading: Reading) -> Discounted:
        factors = np.where(self.clean.flagged(view_uncertainty(reading)), self.alpha, 1)
        support = to_support(to_evidence(reading.support) * factors[..., None])
        decided = super().decide(replace(reading, support=support))
        return replace(decided, weights=decided.weights * factors)


def with_features(
    reading: Reading, features: FeatureScreen, views: Sequence[Matrix], seen: Floats
) -> tuple[Reading, list[Floats]]:
    coordinates, distances = features.read(views, seen)
    discord = features.partners.discord(coordinates)
    farthest, severity = distances.max(axis=-1), severity_of(distances)
    return replace(reading, farthest=farthest, severity=severity, discord=discord), coordinates


def view_oddness(reading: Reading, features: FeatureScreen) -> tuple[Floats, Floats]:
    """Return each usable view's one score, and the part of it that is implausibility."""
    assert reading.farthest is not None
    assert reading.discord is not None
    alone, together = features.scores(reading.farthest, reading.discord, reading.usable)
    return np.where(reading.usable, np.maximum(alone, together), np.nan), alone


@dataclass(frozen=True)
class AutoScreen:
    features: FeatureScreen
    discount: Discount
    clean: ViewCalibration

    def read(self, reading: Reading, views: Sequence[Matrix], seen: Floats) -> Reading:
        return with_features(reading, self.features, views, seen)[0]

    def test(self, reading: Reading) -> Findings:
        scores, alone = view_oddness(reading, self.features)
        disagrees = ~self.clean.flagged(alone)
        return Findings(self.clean.pvalues(scores), self.clean.flagged(scores), disagrees)

    def decide(self, reading: Reading) -> Discounted:
        assert reading.discord is not None
        assert reading.severity is not None
        return self.discount.apply(
            reading.support, reading.discord, reading.severity, reading.usable
        )
